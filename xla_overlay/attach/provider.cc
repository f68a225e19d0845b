#include "xla_overlay/attach/provider.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <utility>

#include "xla_overlay/attach/packed_ragged.h"
#include "xla_overlay/base/error.h"

namespace jaxmpi::provider {
namespace {

using Handle = std::uintptr_t;  // A communicator is kWorld or the address of a Member.

constexpr int kSuccess = 0;
constexpr int kRefused = 1;
constexpr int kThreadMultiple = 3;
constexpr Handle kWorld = 1;
constexpr std::size_t kErrorStringBytes = 1024;
constexpr double kSplitDeadlineSeconds = 120;

Job* job = nullptr;
std::atomic<std::int32_t> announced_launch{0};
std::atomic<bool> loaded{false};
std::atomic<bool> patched_jaxlib{false};
thread_local const std::vector<Device>* expected_group = nullptr;
thread_local const Request* expected_request = nullptr;
thread_local AllReduce* open_all_reduce = nullptr;
thread_local std::string last_refusal;

// XLA starts a permute's receive and sends one by one, and then waits for each.
struct OpenPermute {
  Member* member = nullptr;
  Call call;
  std::vector<std::int64_t> targets;
};
thread_local OpenPermute open_permute;

Member& MemberOf(Handle comm) { return *reinterpret_cast<Member*>(comm); }

Run AnnouncedRun() { return job->runs().Find(announced_launch); }

int Refuse(std::string why) {
  last_refusal = std::move(why);
  return kRefused;
}

template <typename Work>
int Succeed(const Work& work) {
  job->OrEnd(work);
  return kSuccess;
}

Member& World() {
  std::vector<Device> devices(job->roster().processes.size());
  for (std::size_t at = 0; at < devices.size(); ++at) devices[at].process = static_cast<int>(at);
  return job->Join(devices, job->roster().process);
}

// Without attach a group's members are known only once all processes have said where they belong.
Member& SplitWorld(int colour, int key) {
  const double timeout = job->limits().timeout_seconds;
  const int count = static_cast<int>(job->roster().processes.size());
  const std::pair<int, int> mine{colour, key};
  std::vector<std::pair<int, int>> all(count);
  Call call;
  call.kind = Kind::kAllGather;
  call.bytes = sizeof mine;
  call.send = reinterpret_cast<const std::byte*>(&mine);
  call.recv = reinterpret_cast<std::byte*>(all.data());
  const char* const limit =
      "the program uses a subset of the devices, which needs a jaxlib that jaxmpi can attach to";
  try {
    World().Perform(call, AnnouncedRun(), timeout > 0 ? timeout : kSplitDeadlineSeconds);
  } catch (const Error& error) {
    Throw("cannot form a group (", error.what(),
          "). Either a rank is slow (raise JAXMPI_TIMEOUT), or ", limit);
  }

  const auto same_colour = [&](const auto& entry) { return entry.first == colour; };
  std::vector<Device> devices(std::count_if(all.begin(), all.end(), same_colour), Device{-1, 0});
  for (int process = 0; process < count; ++process) {
    if (!same_colour(all[process])) continue;
    const auto place = static_cast<std::size_t>(all[process].second);
    if (place >= devices.size() || devices[place].process != -1) {
      Throw("ranks are forming different groups: ", limit);
    }
    devices[place].process = process;
  }
  return job->Join(devices, key);
}

void CheckCount(int count) {
  if (count < 0) Throw("a message of 2 GiB or more needs a jaxlib that jaxmpi can attach to");
}

int RunPlain(Kind kind, const void* send, void* recv, int count, Handle type, Handle op,
             Handle comm) {
  return Succeed([&] {
    CheckCount(count);
    Call call;
    call.kind = kind;
    call.type = static_cast<Type>(type);
    call.op = static_cast<Op>(op);
    call.bytes = count * Width(call.type);
    call.send = static_cast<const std::byte*>(send);
    call.recv = static_cast<std::byte*>(recv);
    if (IsPackedRagged(call)) return PerformPackedRagged(call, MemberOf(comm), AnnouncedRun());
    MemberOf(comm).Perform(call, AnnouncedRun());
  });
}

int AddToPermute(Handle comm, int bytes) {
  open_permute.member = &MemberOf(comm);
  open_permute.call.kind = Kind::kPermute;
  open_permute.call.bytes = bytes;
  return Succeed([&] { CheckCount(bytes); });
}

int FinishPermute() {
  OpenPermute permute = std::exchange(open_permute, {});
  if (permute.member == nullptr) return kSuccess;
  permute.call.targets = permute.targets.data();
  permute.call.target_count = permute.targets.size();
  return Succeed([&] { permute.member->Exchange(permute.call, AnnouncedRun()); });
}

int Answer(int* out, int value) {
  *out = value;
  return kSuccess;
}

int AnswerWorld(Handle* out) {
  *out = kWorld;
  return kSuccess;
}

template <typename Enum>
constexpr Handle HandleOf(Enum value) {
  return static_cast<Handle>(value);
}

}  // namespace

void Serve(Job& served) { job = &served; }
Job* Served() { return job; }

std::int32_t Start(const Program& program) {
  std::int32_t id = 0;
  job->OrEnd([&] { id = job->runs().Start(program); });
  return id;
}

// All ranks meet first, as a permute alone would not pair the run.
void BeginRun(std::int32_t id) {
  announced_launch = id;
  job->OrEnd([] { World().Meet(AnnouncedRun()); });
}
void EndRun() { announced_launch = 0; }

bool ServesPatchedJaxlib() { return patched_jaxlib; }
bool Loaded() { return loaded; }
void ExpectGroup(const std::vector<Device>* devices) { expected_group = devices; }
void ExpectRequest(const Request* request) { expected_request = request; }

void CollectInto(AllReduce* call) { open_all_reduce = call; }

#pragma GCC visibility push(default)
extern "C" {

extern const int mpiwrapper_version_major = 2, mpiwrapper_version_minor = 11,
                 mpiwrapper_version_patch = 0;
extern const int mpiabi_version_major = 2, mpiabi_version_minor = 10, mpiabi_version_patch = 0;
void mpiwrapper_export_fortran_constants_() { loaded = true; }

extern const int MPIABI_SUCCESS = kSuccess, MPIABI_UNDEFINED = -1;
extern const int MPIABI_THREAD_SINGLE = 0, MPIABI_THREAD_FUNNELED = 1, MPIABI_THREAD_SERIALIZED = 2,
                 MPIABI_THREAD_MULTIPLE = kThreadMultiple;
extern const Handle MPIABI_COMM_WORLD = kWorld;
extern const Handle MPIABI_BYTE = HandleOf(Type::kBytes);
extern const Handle MPIABI_INT8_T = HandleOf(Type::kInt8);
extern const Handle MPIABI_UINT8_T = HandleOf(Type::kUint8);
extern const Handle MPIABI_INT16_T = HandleOf(Type::kInt16);
extern const Handle MPIABI_UINT16_T = HandleOf(Type::kUint16);
extern const Handle MPIABI_INT32_T = HandleOf(Type::kInt32);
extern const Handle MPIABI_UINT32_T = HandleOf(Type::kUint32);
extern const Handle MPIABI_INT64_T = HandleOf(Type::kInt64);
extern const Handle MPIABI_UINT64_T = HandleOf(Type::kUint64);
extern const Handle MPIABI_FLOAT = HandleOf(Type::kFloat32);
extern const Handle MPIABI_DOUBLE = HandleOf(Type::kFloat64);
extern const Handle MPIABI_C_COMPLEX = HandleOf(Type::kComplex64);
extern const Handle MPIABI_C_DOUBLE_COMPLEX = HandleOf(Type::kComplex128);
extern const Handle MPIABI_SUM = HandleOf(Op::kSum);
extern const Handle MPIABI_PROD = HandleOf(Op::kProduct);
extern const Handle MPIABI_MIN = HandleOf(Op::kMin);
extern const Handle MPIABI_MAX = HandleOf(Op::kMax);

// The job starts MPI before XLA asks, and ends it after XLA's last collective.
int MPIABI_Init_thread(int*, char***, int, int* provided) {
  if (job == nullptr) {
    PrintLine("jaxmpi: XLA's MPI collectives need jax.distributed.initialize() to be called first");
    std::exit(1);
  }
  return Answer(provided, kThreadMultiple);
}
int MPIABI_Finalize() { return kSuccess; }
int MPIABI_Initialized(int* flag) {
  patched_jaxlib = true;
  return Answer(flag, static_cast<int>(job != nullptr));
}
int MPIABI_Finalized(int* flag) { return Answer(flag, 0); }
int MPIABI_Query_thread(int* provided) { return Answer(provided, kThreadMultiple); }
int MPIABI_Is_thread_main(int* flag) { return Answer(flag, 1); }

int MPIABI_Get_library_version(char* text, int* length) {
  return Answer(length, std::snprintf(text, kErrorStringBytes, "jaxmpi"));
}
int MPIABI_Error_string(int, char* text, int* length) {
  return Answer(length, std::snprintf(text, kErrorStringBytes, "%s", last_refusal.c_str()));
}

int MPIABI_Comm_split(Handle, int colour, int key, Handle* comm) {
  return Succeed([&] {
    Member& member =
        expected_group != nullptr ? job->Join(*expected_group, key) : SplitWorld(colour, key);
    *comm = reinterpret_cast<Handle>(&member);
  });
}
// A patched jaxlib narrows the world before it splits it, which the split above does not need.
int MPIABI_Comm_group(Handle, Handle* group) { return AnswerWorld(group); }
int MPIABI_Group_incl(Handle, int, const int*, Handle* group) { return AnswerWorld(group); }
int MPIABI_Group_free(Handle*) { return kSuccess; }
int MPIABI_Comm_create_group(Handle, Handle, int, Handle* comm) { return AnswerWorld(comm); }
int MPIABI_Comm_free(Handle*) { return kSuccess; }
int MPIABI_Comm_rank(Handle comm, int* rank) {
  return Answer(rank, comm == kWorld ? job->roster().process : MemberOf(comm).index());
}
int MPIABI_Comm_size(Handle comm, int* size) {
  return Answer(size, comm == kWorld ? static_cast<int>(job->roster().processes.size())
                                     : MemberOf(comm).size());
}

int MPIABI_Allreduce(const void* send, void* recv, int count, Handle type, Handle op, Handle comm) {
  const Request* request = std::exchange(expected_request, nullptr);
  if (request == nullptr) return RunPlain(Kind::kAllReduce, send, recv, count, type, op, comm);
  if (!request->refusal.empty()) return Refuse(request->refusal);
  Member& member = MemberOf(comm);
  const Run run = job->runs().Find(request->launch_id);
  Call call = request->call;
  if (run.program != nullptr) call.place = run.program->PlaceOf(request->operation);
  if (call.type == Type::kBool && call.bytes == 0) return kSuccess;  // See wrappers.cc.
  if (AllReduce* open = open_all_reduce) {
    open->member = &member;
    open->run = run;
    return Succeed([&] { open->arrays.push_back(call); });
  }
  if (request->joined)
    return Succeed([&] { member.Perform(CutIntoBlocks(call, member.size()), run); });
  if (request->blocks != 0 && request->blocks != static_cast<std::size_t>(member.size())) {
    return Refuse(
        Join(Describe(call), " has ", request->blocks, " blocks for ", member.size(), " devices"));
  }
  return Succeed([&] { member.Perform(call, run); });
}

int MPIABI_Reduce_scatter(const void* send, void* recv, const int* counts, Handle type, Handle op,
                          Handle comm) {
  return RunPlain(Kind::kReduceScatter, send, recv, counts[0], type, op, comm);
}

int MPIABI_Allgather(const void* send, int count, Handle type, void* recv, int, Handle,
                     Handle comm) {
  return RunPlain(Kind::kAllGather, send, recv, count, type, MPIABI_SUM, comm);
}

int MPIABI_Isend(const void* data, int bytes, Handle, int target, int, Handle comm, Handle*) {
  open_permute.call.send = static_cast<const std::byte*>(data);
  open_permute.targets.push_back(target);
  return AddToPermute(comm, bytes);
}

int MPIABI_Irecv(void* data, int bytes, Handle, int source, int, Handle comm, Handle*) {
  open_permute.call.recv = static_cast<std::byte*>(data);
  open_permute.call.source = source;
  return AddToPermute(comm, bytes);
}

int MPIABI_Wait(Handle*, void*) { return FinishPermute(); }

int MPIABI_Sendrecv(const void* send, int bytes, Handle type, int target, int tag, void* recv, int,
                    Handle, int source, int, Handle comm, void*) {
  MPIABI_Isend(send, bytes, type, target, tag, comm, nullptr);
  MPIABI_Irecv(recv, bytes, type, source, tag, comm, nullptr);
  return FinishPermute();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace jaxmpi::provider
