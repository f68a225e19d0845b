#include "xla_overlay/process/job.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "xla_overlay/base/error.h"
#include "xla_overlay/group/tuning.h"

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

Job::Job(const Settings& settings)
    : settings_(settings),
      node_{settings.node, tuning::OnNode(), {settings.arena_file, roster().processes.size()}} {
  if (!settings.library) return;
  network_ = std::make_unique<Network>(*settings.library, settings.comm, settings.leaders_comm,
                                       roster().rank(), tuning::BetweenNodes());
}

void Job::SetDeviceCount(std::size_t count) {
  if (network_) network_->device_count = count;
}

void Job::MoveMessages() { network_->post_office.Poll(); }

bool Job::HasLeft(int process) {
  const Process& other = roster().processes[process];
  const int me = roster().process;
  if (other.node != roster().processes[me].node) return network_->post_office.HasLeft(other.rank);
  return arena().record(process).farewells > arena().record(me).farewells;
}

Member& Job::Join(const std::vector<Device>& devices, int index) {
  const GroupKey key = KeyOf(devices).With(index);
  const std::lock_guard<std::mutex> lock(mutex_);
  if (const auto found = members_.find(key); found != members_.end()) return *found->second;
  if (members_.size() == kMostMembers) {
    Throw("this process has reached the limit of ", kMostMembers,
          " groups of devices; reuse meshes");
  }
  const Surroundings around{roster(), limits(), *this, node_, network_.get()};
  return *members_.emplace(key, std::make_unique<Member>(around, devices, index)).first->second;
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
Totals Job::SharedTotals() {
  return settings_.shared_memory ? Sum(&Member::shared_traffic) : Totals{};
}
Totals Job::MpiTotals() { return Sum(&Member::mpi_traffic); }

void Job::Farewell() {
  ++arena().record(roster().process).farewells;
  if (!network_) return;
  PostOffice& post_office = network_->post_office;
  post_office.SayFarewell();
  // The first round delivers every question, and the second every answer: MPI must end with no
  // message on its way.
  for (int round = 0; round < 2; ++round) {
    SleepUntil([&] { return post_office.Poll(); });
    mpi::Handle barrier = network_->library.Barrier(network_->comm);
    SleepUntil([&] {
      post_office.Poll();
      return network_->library.Test(barrier);
    });
  }
}

void Job::End(int status, const std::string& cause) {
  arena().ClaimFailure();
  if (!cause.empty()) PrintLine(cause);
  std::signal(SIGALRM, SIG_DFL);
  alarm(kAbortSeconds);  // In case flushing or MPI is stuck.
  std::fflush(nullptr);
  std::this_thread::sleep_for(kOutputDelay);
  if (network_ && !network_->library.finalized()) network_->library.Abort(status);
  _exit(status);
}

}  // namespace jaxmpi
