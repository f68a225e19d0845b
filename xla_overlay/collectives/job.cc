#include "xla_overlay/collectives/job.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "xla_overlay/mpi/error.h"

namespace jaxmpi {
namespace {

constexpr Seconds kLongestSleep{0.02};
// Launchers drop the output that they have not yet read when told to abort.
constexpr Seconds kOutputDelay{0.25};
constexpr unsigned kAbortSeconds = 4;

template <typename Done>
void SleepUntil(const Done& done) {
  Backoff backoff(Seconds(1e-3));
  while (!done()) std::this_thread::sleep_for(backoff.Next(kLongestSleep));
}

}  // namespace

Member& Job::Join(const std::vector<Device>& devices, int index) {
  const GroupKey key = KeyOf(devices).With(index);
  const std::lock_guard<std::mutex> lock(mutex_);
  if (const auto found = members_.find(key); found != members_.end()) return *found->second;
  if (members_.size() == kMostMembers) {
    Throw("this process has reached the limit of ", kMostMembers,
          " groups of devices; reuse meshes");
  }
  return *members_.emplace(key, std::make_unique<Member>(site_, devices, index)).first->second;
}

Totals Job::Sum(const Traffic& (Member::*traffic)() const) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Totals totals;
  for (const auto& [key, member] : members_) {
    const Traffic& counted = (*member.*traffic)();
    totals.calls += counted.calls.value();
    totals.bytes += counted.bytes.value();
    totals.steps += counted.steps.value();
  }
  return totals;
}

// Without shared memory the devices of a process still meet, but in memory of its own.
Totals Job::SharedTotals() { return site_.shared_memory ? Sum(&Member::shared_traffic) : Totals{}; }
Totals Job::MpiTotals() { return Sum(&Member::mpi_traffic); }

void Job::Farewell() {
  ++site_.arena.record(site_.process).farewells;
  if (!site_.library) return;
  PostOffice& post_office = *site_.post_office;
  post_office.SayFarewell();
  // The first round delivers every question, and the second every answer: MPI must end with no
  // message on its way.
  for (int round = 0; round < 2; ++round) {
    SleepUntil([&] { return post_office.Poll(); });
    mpi::Handle barrier = site_.library->Barrier(site_.comm);
    SleepUntil([&] {
      post_office.Poll();
      return site_.library->Test(barrier);
    });
  }
}

void Job::End(int status, const std::string& cause) {
  site_.arena.ClaimFailure();
  if (!cause.empty()) PrintLine(cause);
  std::signal(SIGALRM, SIG_DFL);
  alarm(kAbortSeconds);  // In case flushing or MPI is stuck.
  std::fflush(nullptr);
  std::this_thread::sleep_for(kOutputDelay);
  if (site_.library && !site_.library->finalized()) site_.library->Abort(status);
  _exit(status);
}

}  // namespace jaxmpi
