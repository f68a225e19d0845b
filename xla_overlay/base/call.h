// What one device asks of its group.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

namespace jaxmpi {

// Stored executables hold the numbers of these three.
enum class Kind : std::uint8_t {
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kPermute,
  kRagged,
  kScalapack  // Only in a profile.
};
enum class Op : std::uint8_t { kSum, kProduct, kMin, kMax };
enum class Type : std::uint8_t {
  kBool,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kBytes,      // Can be moved but not reduced.
  kRunDigest,  // See kernels/run_digest.h.
};
inline constexpr int kKindCount = 5;  // Without kRagged, for which group/ragged.h makes the call.
inline constexpr int kOpCount = 4;
inline constexpr int kTypeCount = 16;  // Without kRunDigest.

// The part of a call on which all members must agree.
struct Signature {
  Kind kind = Kind::kAllReduce;
  Type type = Type::kBytes;
  Op op = Op::kSum;
  std::size_t bytes = 0;    // Of one block: what a member gives to, or takes from, one other.
  std::uint32_t fused = 0;  // A digest of the arrays' lengths, if several travel as one.
  std::uint32_t place = 0;  // In its program.

  bool operator==(const Signature& other) const {
    return kind == other.kind && type == other.type && op == other.op && fused == other.fused &&
           bytes == other.bytes && place == other.place;
  }
};

// A view of blocks, or of pointers to them, that lie `stride` bytes apart. So no caller has to
// repack its own.
struct Blocks {
  static Blocks Within(const std::byte* array, std::size_t block_bytes) {
    return {array, block_bytes, /*pointers=*/false};
  }

  std::byte* operator[](std::size_t index) const {
    auto* block = static_cast<std::byte*>(const_cast<void*>(first)) + index * stride;
    if (pointers) std::memcpy(static_cast<void*>(&block), block, sizeof block);
    return block;
  }

  const void* first = nullptr;
  std::size_t stride = sizeof(void*);
  bool pointers = true;
};

inline constexpr int kNobody = -1;

// The arguments of lax.ragged_all_to_all. The output is updated in place.
struct Ragged {
  enum Table : std::uint8_t { kInputOffsets, kSendSizes, kOutputOffsets, kRecvSizes };

  std::uint64_t slices = 0, row_bytes = 0, operand_rows = 0, output_rows = 0;
  const std::byte* tables[4] = {};  // Of 64-bit numbers, one for each slice.
  const std::byte* operand = nullptr;
  std::byte* output = nullptr;
};

// An all-reduce may have `send == recv`, and a reduce-scatter its own block of `send` as `recv`. An
// all-to-all in pieces may work in place too. No other buffers may overlap.
struct Call : Signature {
  const std::byte* send = nullptr;
  std::byte* recv = nullptr;

  Blocks sends{}, recvs{};  // All-to-all: one of each for every member, in place of the two above.
  // All-to-all on one node: unless this is 0, a block consists of pieces of so many bytes, between
  // which lie those of the other members.
  std::size_t piece_bytes = 0;

  bool reads_own_block = false;  // All-reduce: the member reads no other part of the result.

  int source = kNobody;  // Permute: without a source, `recv` is filled with zeros.
  const std::int64_t* targets = nullptr;
  std::size_t target_count = 0;

  const Ragged* ragged = nullptr;
};

std::size_t Width(Type type);
const char* Name(Kind kind);
const char* Name(Op op);
const char* Name(Type type);
std::string Describe(const Signature& signature);

inline std::size_t BlocksGiven(Kind kind, std::size_t members) {
  return kind == Kind::kAllToAll || kind == Kind::kReduceScatter ? members : 1;
}
inline std::size_t BlocksTaken(Kind kind, std::size_t members) {
  return kind == Kind::kAllToAll || kind == Kind::kAllGather ? members : 1;
}
// An all-to-all whose `send`, `recv` and `bytes` are of all blocks together.
Call CutIntoBlocks(Call whole, std::size_t members);
inline bool Reduces(Kind kind) { return kind == Kind::kAllReduce || kind == Kind::kReduceScatter; }

}  // namespace jaxmpi
