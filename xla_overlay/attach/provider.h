// The ABI that MPItrampoline loads, served by the collectives in place of MPIwrapper.
//
// MPI's own arguments cannot name a group's members, every element type or a large count. Where
// attach can supply those, it leaves them here just before XLA's MPI call on the same thread.
// Without attach, the provider serves what the MPI calls alone express.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "xla_overlay/monitor/job.h"

namespace jaxmpi::provider {

// The job must outlive the process, as XLA keeps its communicators until then.
void Serve(Job& job);
Job* Served();  // Null before that.

// The id of a run that this thread launches.
std::int32_t Start(const Program& program);

// Without attach, runs must come one at a time, and each must be announced.
void BeginRun(std::int32_t id);
void EndRun();

// Only a jaxlib built with patches/xla asks whether MPI is running before it starts it.
bool ServesPatchedJaxlib();

// Whether a trampoline has loaded this provider.
bool Loaded();

// The devices of the group that this thread's next MPI_Comm_split forms.
void ExpectGroup(const std::vector<Device>* devices);

// A call that this thread's next MPI_Allreduce stands in for.
struct Request {
  Call call;
  std::int32_t launch_id = 0;
  std::string_view operation;  // XLA's name for it.
  std::size_t blocks = 0;      // How many the caller's buffers have; zero if it does not matter.
  bool joined = false;         // An all-to-all whose `send`, `recv` and `bytes` are of all blocks.
  std::string refusal;         // If not empty, the call fails with this text.
};
void ExpectRequest(const Request* request);

// One all-reduce of a program, whose arrays XLA hands over one by one.
struct AllReduce {
  Member* member = nullptr;
  Run run;
  std::vector<Call> arrays;
};
// Until this is called with null, this thread's all-reduces are only noted there.
void CollectInto(AllReduce* call);

}  // namespace jaxmpi::provider
