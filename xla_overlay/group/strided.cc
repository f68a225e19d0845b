#include "xla_overlay/group/strided.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>

namespace jaxmpi {
namespace {

constexpr std::size_t kLeastPieceInPlace = 256;  // A smaller one takes less time than its address.

template <typename Size>
void TransposeWith(std::byte* to, const std::byte* from, std::size_t rows, std::size_t columns,
                   Size piece) {
  for (std::size_t column = 0; column < columns; ++column) {
    for (std::size_t row = 0; row < rows; ++row, to += piece)
      std::memcpy(to, from + (row * columns + column) * piece, piece);
  }
}

// A single number is copied without a call.
void Transpose(std::byte* to, const std::byte* from, std::size_t rows, std::size_t columns,
               std::size_t piece) {
  if (piece == 4) return TransposeWith(to, from, rows, columns, std::integral_constant<int, 4>{});
  if (piece == 8) return TransposeWith(to, from, rows, columns, std::integral_constant<int, 8>{});
  TransposeWith(to, from, rows, columns, piece);
}

// Each call waits for all members, which takes longer between nodes.
std::size_t LeastBlockBytes(const Member& member, const Tuning& tuning) {
  const std::size_t on_node = tuning.node.least_direct_bytes_between_processes;
  return member.spans_nodes() ? std::max(on_node, tuning.bucket_bytes / member.size()) : on_node;
}

}  // namespace

// A row of large pieces is an all-to-all of its own. Small ones are packed, a few rows at a time,
// so that the copies stay in the cache. On one node the slots serve for that.
void AllToAllOfRows(const Call& whole, std::size_t rows, Member& member, const Run& run,
                    const Tuning& tuning) {
  const std::size_t members = member.size();
  if (rows == 1 || whole.bytes == 0) return member.Perform(CutIntoBlocks(whole, members), run);
  const std::size_t row_bytes = whole.bytes / rows, piece = row_bytes / members;
  const auto batch = std::clamp<std::size_t>(LeastBlockBytes(member, tuning) / piece, 1, rows);
  // Another member may have widened bfloat16, which needs blocks in one piece.
  if (batch > 1 && batch < rows && piece >= kLeastPieceInPlace && !member.spans_nodes() &&
      whole.type != Type::kBfloat16) {
    Call call = whole;
    call.bytes = rows * piece;
    call.piece_bytes = piece;
    call.sends = Blocks::Within(whole.send, piece);
    call.recvs = Blocks::Within(whole.recv, piece);
    return member.Perform(call, run);
  }
  const bool packs = batch > 1 || whole.send == whole.recv;
  const std::unique_ptr<std::byte[]> packed(packs ? new std::byte[2 * batch * row_bytes] : nullptr);
  for (std::size_t first = 0; first < rows; first += batch) {
    const std::size_t count = std::min(batch, rows - first);
    const std::byte* const from = whole.send + first * row_bytes;
    std::byte* const to = whole.recv + first * row_bytes;
    Call part = whole;
    part.bytes = count * row_bytes;
    part.send = packed ? packed.get() : from;
    part.recv = packed ? packed.get() + part.bytes : to;
    if (packed) Transpose(packed.get(), from, count, members, piece);
    member.Perform(CutIntoBlocks(part, members), run);
    if (packed) Transpose(to, part.recv, members, count, piece);
  }
}

}  // namespace jaxmpi
