// All that jaxmpi knows of jaxlib's insides: its symbols, and the layout of what they take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "xla_overlay/base/call.h"

namespace jaxmpi::attach::xla {

enum SymbolIndex : std::uint8_t {
  kTrampolineInit,
  kTrampolineStarted,
  kCliqueDevices,
  kCollectivesTable,
  kCommunicatorTable,
  kCreateCommunicators,
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kPermute,
  kSymbolCount,
};

// Whole signatures, so that a changed parameter is noticed. The stars cover only what differs
// between C++ libraries and Abseil releases.
inline constexpr std::string_view kPatterns[kSymbolCount] = {
    "mpitrampoline_init",
    "did_init_mpitrampoline",
    "_ZNK3xla9CliqueKey7devicesEv",
    "_ZTVN3xla3cpu14MpiCollectivesE",
    "_ZTVN3xla3cpu15MpiCommunicatorE",
    "_ZN3xla3cpu14MpiCollectives19CreateCommunicatorsERKNS_9CliqueKeyERK*8optionalINS_9CliqueIdsEE"
    "*4SpanIKNS_11Collectives10DeviceRankEEERKNS*_6ConfigE",
    "_ZN3xla3cpu15MpiCommunicator9AllReduceEN15stream_executor17DeviceAddressBaseES3_"
    "NS_13PrimitiveTypeEmNS_13ReductionKindERKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator13ReduceScatterEN15stream_executor17DeviceAddressBaseES3_"
    "NS_13PrimitiveTypeEmNS_13ReductionKindERKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator9AllGatherEN15stream_executor17DeviceAddressBaseES3_"
    "NS_13PrimitiveTypeEmRKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator8AllToAllEN4absl*13InlinedVectorIN15stream_executor"
    "17DeviceAddressBaseELm4E*_NS_13PrimitiveTypeEmRKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator17CollectivePermuteEN15stream_executor17DeviceAddressBaseES3_"
    "NS_13PrimitiveTypeEm*8optionalIN3tsl3gtl7IntTypeINS_11RankId_tag_ElEEE*4SpanIKS"
    "*_EERKNS_12Communicator8ExecutorE",
};

// What XLA takes its arrays and temporary buffers from, and gives them back to.
inline constexpr std::string_view kAllocate = "posix_memalign";
inline constexpr std::string_view kFree = "free";

// A Future or a StatusOr. Not being trivial, it is built where the caller says, so it passes
// through a wrapper untouched whatever its size.
struct Result {
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;
  ~Result() {}  // NOLINT(modernize-use-equals-default): that would make it trivial.
  void* unknown[4];
};

struct Buffer {  // stream_executor::DeviceAddressBase
  std::byte* data;
  std::uint64_t bytes;
  std::uint64_t payload;
};

struct Buffers {  // absl::InlinedVector<DeviceAddressBase, 4>
  std::size_t size() const { return size_and_is_allocated >> 1; }
  const Buffer* data() const { return (size_and_is_allocated & 1) != 0 ? allocated : inlined; }

  std::size_t size_and_is_allocated;
  union {
    const Buffer* allocated;
    Buffer inlined[4];
  };
};

template <typename T>
struct Span {
  const T* data;
  std::size_t size;
};

struct OptionalRank {
  std::int64_t value;
  bool present;
};

inline constexpr int kDevicesPerProcess = 2048;  // A CPU device's id is process × this + index.
inline constexpr int kU8 = 6;
inline constexpr int kSum = 0;  // ReductionKind counts as Op does.

inline Type TypeOf(int primitive_type) {
  constexpr Type kTypes[] = {
      Type::kBytes,     Type::kBool,     Type::kInt8,    Type::kInt16,      Type::kInt32,
      Type::kInt64,     Type::kUint8,    Type::kUint16,  Type::kUint32,     Type::kUint64,
      Type::kFloat16,   Type::kFloat32,  Type::kFloat64, Type::kBytes,      Type::kBytes,
      Type::kComplex64, Type::kBfloat16, Type::kBytes,   Type::kComplex128,
  };
  const auto index = static_cast<std::size_t>(primitive_type);
  return index < std::size(kTypes) ? kTypes[index] : Type::kBytes;
}

using CliqueDevices = Span<std::int32_t> (*)(const void* clique_key);
using CreateCommunicators = Result (*)(void* self, const void* clique_key, const void* clique_ids,
                                       Span<void> ranks, const void* config);
using AllReduce = Result (*)(void* self, Buffer send, Buffer recv, int type, std::size_t count,
                             int op, const void* executor);

}  // namespace jaxmpi::attach::xla
