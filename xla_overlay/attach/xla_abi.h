// All that jaxmpi knows of jaxlib's insides: its symbols, and the layout of what they take.
//
// It is frozen: it holds for jaxlib 0.6.2 to 0.12.2, and is never used with a newer one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "xla_overlay/attach/elf_symbols.h"
#include "xla_overlay/base/call.h"

namespace jaxmpi::attach::xla {

inline constexpr int kCollectives = 5;

enum SymbolIndex : std::uint8_t {
  kTrampolineInit,
  kTrampolineStarted,
  kCliqueKey,
  kCliqueDevices,
  kCollectivesTable,
  kCommunicatorTable,
  kExecutableTable,
  kPoolTable,
  kMakePool,
  kDefaultEnv,
  kAsEigenPool,
  kCreateCommunicators,
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kPermute,
  kExecute,
  kCodeSize,
  kSchedule,
  kFirstCollective,  // A virtual table, and its method, for each. The all-reduce is the first.
  kSymbolCount = kFirstCollective + 2 * kCollectives,
};

// Whole signatures, so that a changed parameter is noticed. The stars cover only what differs
// between C++ libraries, Abseil releases and the releases in `Release`, and the name of a buffer,
// which is DeviceMemoryBase up to jaxlib 0.8.1 and then DeviceAddressBase.
inline constexpr std::string_view kPatterns[kSymbolCount] = {
    "mpitrampoline_init",
    "did_init_mpitrampoline",
    "_ZN3xla9CliqueKeyC2EN4absl*4SpanIKN3tsl3gtl7IntTypeINS_19GlobalDeviceId_tag_E*EEEE",
    "_ZNK3xla9CliqueKey7devicesEv",
    "_ZTVN3xla3cpu14MpiCollectivesE",
    "_ZTVN3xla3cpu15MpiCommunicatorE",
    "_ZTVN3xla4ifrt20PjRtLoadedExecutableE",
    "_ZTVN5Eigen15ThreadPoolTemplIN3tsl*16EigenEnvironmentEEE",
    "_ZN3tsl6thread10ThreadPoolC1EPNS_3EnvERKNS_13ThreadOptionsERK*12basic_stringIc*EEEi",
    "_ZN3tsl3Env7DefaultEv",
    "_ZNK3tsl6thread10ThreadPool17AsEigenThreadPoolEv",
    "_ZN3xla3cpu14MpiCollectives19CreateCommunicatorsERKNS_9CliqueKeyERK*8optionalINS_9CliqueIdsEE"
    "*4SpanIKNS_11Collectives10DeviceRankEEERKNS*_6ConfigE",
    "_ZN3xla3cpu15MpiCommunicator9AllReduceEN15stream_executor*BaseES3_"
    "NS_13PrimitiveTypeEmNS_13ReductionKindERKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator13ReduceScatterEN15stream_executor*BaseES3_"
    "NS_13PrimitiveTypeEmNS_13ReductionKindERKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator9AllGatherEN15stream_executor*BaseES3_"
    "NS_13PrimitiveTypeEmRKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator8AllToAllEN4absl*13InlinedVectorIN15stream_executor"
    "*BaseELm4E*_NS_13PrimitiveTypeEmRKNS_12Communicator8ExecutorE",
    "_ZN3xla3cpu15MpiCommunicator17CollectivePermuteEN15stream_executor*BaseES3_"
    "NS_13PrimitiveTypeEm*8optionalIN3tsl3gtl7IntTypeINS_11RankId_tag_ElEEE*4SpanIKS"
    "*_EERKNS_12Communicator8ExecutorE",
    "_ZN3xla4ifrt20PjRtLoadedExecutable7ExecuteEN4absl*4SpanIN3tsl11RCReferenceINS0_5ArrayEEEEERK"
    "NS0_14ExecuteOptionsE*8optionalINS0_18RCReferenceWrapperINS0_10DeviceListEEE*E",
    "_ZNK3xla4ifrt20PjRtLoadedExecutable26SizeOfGeneratedCodeInBytesEv",
    "_ZN5Eigen15ThreadPoolTemplIN3tsl*16EigenEnvironmentEE16ScheduleWithHintE*8functionIFvvE*Eii",
    "_ZTVN3xla3cpu14AllReduceThunkE",
    "_ZN3xla3cpu14AllReduceThunk7ExecuteERKNS0_5Thunk13ExecuteParamsE",
    "_ZTVN3xla3cpu18ReduceScatterThunkE",
    "_ZN3xla3cpu18ReduceScatterThunk7ExecuteERKNS0_5Thunk13ExecuteParamsE",
    "_ZTVN3xla3cpu14AllGatherThunkE",
    "_ZN3xla3cpu14AllGatherThunk7ExecuteERKNS0_5Thunk13ExecuteParamsE",
    "_ZTVN3xla3cpu13AllToAllThunkE",
    "_ZN3xla3cpu13AllToAllThunk7ExecuteERKNS0_5Thunk13ExecuteParamsE",
    "_ZTVN3xla3cpu22CollectivePermuteThunkE",
    "_ZN3xla3cpu22CollectivePermuteThunk7ExecuteERKNS0_5Thunk13ExecuteParamsE",
};

// What differs between releases. It is read from their symbols, so it holds for any build.
struct Release {
  bool has_wide_ids = false;  // A device's id has 64 bits, and not 32: up to jaxlib 0.9.0.
  bool is_libcxx = false;     // Its C++ library is libc++, and not libstdc++: from jaxlib 0.12.1.
};

inline Release ReleaseOf(const std::vector<Symbol>& symbols) {
  return {Matches("*GlobalDeviceId_tag_ElE*", symbols[kCliqueKey].name),
          Matches("*NSt3__1*", symbols[kMakePool].name)};
}

// The virtual table of a method from kCreateCommunicators to kCodeSize.
constexpr SymbolIndex TableOf(SymbolIndex method) {
  if (method == kCreateCommunicators) return kCollectivesTable;
  return method < kExecute ? kCommunicatorTable : kExecutableTable;
}

// What XLA takes its arrays and temporary buffers from, and gives them back to.
inline constexpr std::string_view kAllocate = "posix_memalign";
inline constexpr std::string_view kFree = "free";

// What Abseil writes its log with, and parts of the line with which JAX gives up on a job.
inline constexpr std::string_view kWrite = "fwrite";
inline constexpr std::string_view kFatalInCoordination = "Terminating process because";
inline constexpr std::string_view kLostProcesses = "(stopped sending heartbeats):";
// Older releases put this before the number of each.
inline constexpr std::string_view kTaskPrefix = "/job:jax_worker/replica:0/task:";
inline constexpr std::string_view kLostCoordinator[] = {
    "Failed to send RPC to coordination service", "DEADLINE_EXCEEDED: Deadline Exceeded"};
// Each line about the coordinator has one of the first. Those with one of the second come before
// the fatal line, which repeats what they say.
inline constexpr std::string_view kAboutCoordination[] = {"coordination", "Coordination",
                                                          "HTTP proxy handshake"};
inline constexpr std::string_view kWarningsOfLostConnection[] = {
    "UNAVAILABLE", "Deadline Exceeded", "Polled an error", "Failed to cancel preemption barrier",
    "HTTP proxy handshake"};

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

// A counted reference to an AsyncValue. It must be handed to XLA.
struct Event {
  explicit Event(void* value) : value(value) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {}  // NOLINT(modernize-use-equals-default): as for Result.
  void* value;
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

struct ExecuteOptions {  // The start of ifrt::ExecuteOptions.
  std::int32_t launch_id;
};

struct Executor {  // The start of CpuCollectives::Executor.
  const void* table;
  std::int64_t run_id;
};

struct alignas(64) ThreadPool {  // Room for a tsl::thread::ThreadPool, which is a few pointers.
  std::byte room[1024] = {};
};

// From jaxlib 0.12.1 the Eigen pool lies inside an adapter. `other` is any Eigen pool.
inline void* PoolInside(void** handle, const void* other) {
  return handle[0] == *static_cast<void* const*>(other) ? handle : handle + 1;
}

struct ThreadOptions {
  std::size_t stack_size = 8 << 20;  // As in the pool that computes.
  std::size_t guard_size = 0;
  int numa_node = -1;
};

// A std::string of either library. Only up to 15 characters can be written.
class String {
 public:
  String(std::string_view text, Release release) {
    if (release.is_libcxx) {
      libcxx_ = {static_cast<std::uint8_t>(text.size() << 1), {}};
      text.copy(libcxx_.text, text.size());
    } else {
      gnu_ = {gnu_.inlined, text.size(), {}};
      text.copy(gnu_.inlined, text.size());
    }
  }
  String(const String&) = delete;
  String& operator=(const String&) = delete;

  std::string_view View(Release release) const {
    if (!release.is_libcxx) return {gnu_.text, gnu_.size};
    if ((libcxx_.twice_size & 1) != 0) return {long_libcxx_.text, long_libcxx_.size};
    return {libcxx_.text, static_cast<std::size_t>(libcxx_.twice_size >> 1)};
  }
  bool Is(std::string_view text, Release release) const { return View(release) == text; }

 private:
  union {
    struct {
      const char* text;
      std::size_t size;
      char inlined[16];
    } gnu_;
    struct {
      std::uint8_t twice_size;
      char text[23];
    } libcxx_;
    struct {
      std::size_t capacity, size;
      const char* text;
    } long_libcxx_;
  };
};

struct Thunk {  // Its start.
  const void* table;
  int kind;
  String name;
};

struct EigenPool {  // The start of an Eigen::ThreadPoolTempl.
  const void* table;
  const void* env;
  ThreadOptions options;
  String name;
};
inline constexpr std::string_view kComputingPool = "tf_XLAEigen";
inline constexpr std::string_view kRunningPool = "tf_XLAExecute";
inline constexpr std::string_view kOlderRunningPool = "tf_XLAPjRtCpuClient";  // It also compiles.

inline constexpr int kU8 = 6;
inline constexpr int kSum = 0;  // ReductionKind counts as Op does.

inline std::int64_t DeviceId(Span<void> ids, std::size_t index, Release release) {
  return release.has_wide_ids ? static_cast<const std::int64_t*>(ids.data)[index]
                              : static_cast<const std::int32_t*>(ids.data)[index];
}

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

using CliqueDevices = Span<void> (*)(const void* clique_key);
using CreateCommunicators = Result (*)(void* self, const void* clique_key, const void* clique_ids,
                                       Span<void> ranks, const void* config);
using AllReduce = Result (*)(void* self, Buffer send, Buffer recv, int type, std::size_t count,
                             int op, const void* executor);
using RunThunk = Event (*)(Thunk* self, const void* parameters);
// Arguments that are not trivial are passed by address.
using Execute = Result (*)(void* self, Span<void> arguments, ExecuteOptions* options,
                           void* devices);
using CodeSize = std::int64_t (*)(const void* self);
using MakePool = void (*)(ThreadPool* self, void* env, const ThreadOptions& options,
                          const String& name, int threads);
using Schedule = void (*)(void* self, void* task, int first_thread, int end_thread);
using AsEigenPool = void** (*)(const ThreadPool* pool);
using DefaultEnv = void* (*)();

}  // namespace jaxmpi::attach::xla
