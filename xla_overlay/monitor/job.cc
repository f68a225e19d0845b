#include "xla_overlay/monitor/job.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <exception>
#include <new>
#include <thread>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/thread.h"
#include "xla_overlay/monitor/ending.h"
#include "xla_overlay/monitor/failure_tree.h"

namespace jaxmpi {
namespace {

constexpr Seconds kLongestSleep{0.02};
// Launchers drop the output that they have not yet read when told to abort.
constexpr Seconds kOutputDelay{0.25};
constexpr unsigned kAbortSeconds = 4;
// A collective that begins this long after a Ctrl-C was not left over from before it.
constexpr Seconds kScriptHasResumed{3};
constexpr std::size_t kMostWaitsNamed = 3;

// It also limits the time that is left, as flushing or MPI may be stuck.
void Flush() {
  std::signal(SIGALRM, SIG_DFL);
  alarm(kAbortSeconds);
  std::fflush(nullptr);
}

Job::Sleeper SleeperOf(const Wait& wait) {
  return {Site::Of(wait.activity(), wait.activity().layout), Now() - wait.elapsed()};
}

std::unique_ptr<Network> NetworkOf(const Settings& settings) {
  if (!settings.library) return nullptr;
  return std::make_unique<Network>(*settings.library, settings.comm, settings.leaders_comm,
                                   settings.roster.process, settings.tuning.network);
}

}  // namespace

Job::Job(const Settings& settings)
    : settings_(settings),
      node_{settings.node, settings.tuning.node, Arena(settings.arena_file)},
      table_(node_.arena, roster()),
      network_(NetworkOf(settings)),
      shared_control_(network_ ? nullptr : std::make_unique<SharedControl>(node_.arena, roster())),
      control_(network_ ? static_cast<ControlChannel&>(network_->control) : *shared_control_),
      departures_(table_, network_.get()),
      election_(roster(), table_, network_.get()),
      status_(roster(), table_, network_.get(), [this] { return DescribeWaits(); }),
      deadlocks_(roster(), limits(), runs_, table_, control_),
      transfers_(roster(), limits(), *this, control_) {
  UseKernels(kVectorSets[tuning().vectors]);
  if (settings.most_events != 0) recorder_ = std::make_unique<Recorder>(settings.most_events);
}

void Job::SetDeviceCount(std::size_t count) {
  if (network_) network_->device_count = count;
}

void Job::MoveMessages() { control_.Poll(); }

void Job::NoteInterrupt() {
  interrupted_at_ = Now();
  table_.own().interrupted = true;
}

bool Job::ScriptHandlesInterrupt(Seconds waited) {
  // Python handles signals on the main thread, so a script whose main thread waits here cannot.
  if (!table_.own().interrupted || syscall(SYS_gettid) == getpid()) return false;
  if (Now() - waited > interrupted_at_.load() + kScriptHasResumed) return false;
  return std::any_of(table_.processes().begin(), table_.processes().end(), [&](int process) {
    return table_[process].interrupted && !table_[process].script_ended;
  });
}

void Job::FallAsleep(const Wait& wait) {
  const std::lock_guard<std::mutex> lock(mutex_);
  asleep_.insert(&wait);
}

void Job::WakeUp(const Wait& wait) {
  const std::lock_guard<std::mutex> lock(mutex_);
  asleep_.erase(&wait);
  // The job is about to end, and its profile is to show this wait too.
  if (std::uncaught_exceptions() > 0) failed_.push_back(SleeperOf(wait));
}

std::vector<Job::Sleeper> Job::Sleepers() {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::vector<Sleeper> sleepers = failed_;
  for (const Wait* wait : asleep_) sleepers.push_back(SleeperOf(*wait));
  return sleepers;
}

std::string Job::DescribeWaits() {
  std::set<std::string> calls;
  for (const auto& [site, since] : Sleepers())
    calls.insert(
        jaxmpi::Join(Name(site.kind), " of ", site.program ? site.program->name : "a program"));
  while (calls.size() > kMostWaitsNamed) calls.erase(std::prev(calls.end()));
  std::string text;
  for (const std::string& call : calls) text += (text.empty() ? "waits in " : ", and in ") + call;
  return text;
}

std::uint64_t Job::AddLongWait(const Activity& activity, int member) {
  return deadlocks_.Open(activity, member);
}

void Job::RemoveLongWait(std::uint64_t serial) { deadlocks_.Close(serial); }

Finding Job::Diagnose(std::uint64_t serial) {
  return network_ && network_->library.finalized() ? Finding{} : deadlocks_.Advance(serial);
}

bool Job::NodeWasInterrupted() const {
  return std::all_of(table_.processes().begin(), table_.processes().end(),
                     [&](int process) { return table_[process].interrupted.load(); });
}

Member& Job::Join(const std::vector<Device>& devices, int index) {
  const GroupKey key = KeyOf(devices).With(index);
  const std::lock_guard<std::mutex> lock(mutex_);
  if (const auto found = members_.find(key); found != members_.end()) return *found->second;
  if (members_.size() == kMostMembers) {
    Throw("this process has reached the limit of ", kMostMembers,
          " groups of devices; reuse meshes");
  }
  const Surroundings around{roster(), tuning(), limits(), *this, node_, network_.get(), recorder()};
  return *members_.emplace(key, std::make_unique<Member>(around, devices, index)).first->second;
}

Totals Job::Sum(const Traffic& (Channel::*traffic)() const) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Totals totals;
  for (const auto& [key, member] : members_) totals += member->Sum(traffic);
  return totals;
}

// Without shared memory the devices of a process still meet, but in memory of its own.
Totals Job::SharedTotals() {
  return settings_.shared_memory ? Sum(&Channel::shared_traffic) : Totals{};
}
Totals Job::MpiTotals() { return Sum(&Channel::mpi_traffic); }

bool Job::Leave(std::uint32_t number, bool unless_awaited) {
  departures_.Leave(number);
  Backoff backoff(Seconds(1e-3));
  const auto fall_silent = [&] {
    status_.UseMpi(false);
    backoff = Backoff(Seconds(1e-3));
  };
  while (!departures_.AllHaveLeft(fall_silent)) {
    const bool awaited = departures_.TakeRecall();
    if (awaited && unmet_allocation != 0)
      End(1, "jaxmpi: " + OutOfMemory(roster().rank(), unmet_allocation));
    if (awaited && unless_awaited) return false;
    std::this_thread::sleep_for(backoff.Next(kLongestSleep));
  }
  return true;
}

void Job::PrepareToFail() {
  if (recorder_) std::call_once(prepared_to_fail_, [this] { status_.AskPython(Topic::kFailure); });
}

void Job::EndAfter(Seconds delay, int status, const std::string& cause) {
  StartThread("jaxmpi abort", [this, delay, status, cause] {
    std::this_thread::sleep_for(delay);
    End(status, cause);
  }).detach();
}

void Job::EndFor(const std::exception& cause) {
  const bool lacks_memory = dynamic_cast<const std::bad_alloc*>(&cause) != nullptr;
  const std::string what = lacks_memory ? " ran out of memory in a collective. Give the job more"
                                        : jaxmpi::Join(" ends the job: ", cause.what());
  // MPI may fail because another rank has died, which the tree is about to say.
  if (ending::Tree() != nullptr) std::this_thread::sleep_for(3 * Monitor::kTick);
  End(1, jaxmpi::Join("jaxmpi: rank ", roster().rank(), what));
}

void Job::End(int status, const std::string& cause) {
  const bool is_first = table_.ClaimFailure(status);
  status = table_.failure_status();
  if (is_first && !cause.empty()) PrintLine(cause);
  PrepareToFail();
  // A batch system that is asked to end the job may give it a status of its own.
  if (FailureTree* const tree = ending::Tree(); tree == nullptr || !tree->EndAll(status))
    ending::AskLauncher(status);
  Flush();
  if (roster().process == 0) std::this_thread::sleep_for(ending::kCoordinatorStays);
  _exit(status);
}

void Job::Abort(int status) {
  Flush();
  if (!network_) table_.EndAll();
  std::this_thread::sleep_for(kOutputDelay);
  if (network_ && !network_->library.finalized()) network_->library.Abort(status);
}

}  // namespace jaxmpi
