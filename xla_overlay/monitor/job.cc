#include "xla_overlay/monitor/job.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <new>
#include <thread>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr Seconds kLongestSleep{0.02};
// Launchers drop the output that they have not yet read when told to abort.
constexpr Seconds kOutputDelay{0.25};
constexpr unsigned kAbortSeconds = 4;
// A collective that begins this long after a Ctrl-C was not left over from before it.
constexpr Seconds kScriptHasResumed{3};
constexpr std::size_t kArbiters = 8;
constexpr Seconds kBallotLasts{1};

Job::Sleeper SleeperOf(const Wait& wait) {
  return {Site::Of(wait.activity(), wait.activity().layout), Now() - wait.elapsed()};
}

}  // namespace

Job::Job(const Settings& settings)
    : settings_(settings),
      node_{settings.node, settings.tuning.node, {settings.arena_file, roster().processes.size()}} {
  UseKernels(kVectorSets[tuning().vectors]);
  if (settings.most_events != 0) recorder_ = std::make_unique<Recorder>(settings.most_events);
  if (!settings.library) return;
  network_ = std::make_unique<Network>(*settings.library, settings.comm, settings.leaders_comm,
                                       roster().process, settings.tuning.network);
  deadlock_detector_ =
      std::make_unique<DeadlockDetector>(roster(), limits(), catalogue_, network_->control);
  Attendance& attendance = *this;
  transfers_ = std::make_unique<TransferCheck>(roster(), limits(), attendance, network_->control);
  courier_ = std::make_unique<Courier>(*network_, errands_.bell());
}

void Job::SetDeviceCount(std::size_t count) {
  if (network_) network_->device_count = count;
}

void Job::MoveMessages() { network_->control.Poll(); }

bool Job::IsOnNode(int process) const {
  return roster().processes[process].node == roster().processes[roster().process].node;
}

bool Job::HasLeft(int process) {
  if (!IsOnNode(process)) return network_->control.HasLeft(process);
  return arena().record(process).farewells > own_record().farewells;
}

void Job::Recall(int process) {
  if (!IsOnNode(process)) return network_->control.Recall(process);
  arena().record(process).recalled = true;
}

void Job::NoteInterrupt() {
  interrupted_at_ = Now();
  own_record().interrupted = true;
}

bool Job::ScriptHandlesInterrupt(Seconds waited) {
  // Python handles signals on the main thread, so a script whose main thread waits here cannot.
  if (!own_record().interrupted || syscall(SYS_gettid) == getpid()) return false;
  if (Now() - waited > interrupted_at_.load() + kScriptHasResumed) return false;
  for (int process = 0; process < static_cast<int>(roster().processes.size()); ++process) {
    if (!IsOnNode(process)) continue;
    const Arena::ProcessRecord& record = arena().record(process);
    if (record.interrupted && !record.script_ended) return true;
  }
  return false;
}

// The first processes of a few nodes, spread over the job. Their couriers keep watch.
std::vector<int> Job::Arbiters() const {
  std::vector<int> firsts;
  std::set<int> nodes;
  for (int process = 0; process < static_cast<int>(roster().processes.size()); ++process) {
    if (nodes.insert(roster().processes[process].node).second) firsts.push_back(process);
  }
  std::vector<int> arbiters;
  for (std::size_t at = 0; at < firsts.size(); at += DivideUp(firsts.size(), kArbiters))
    arbiters.push_back(firsts[at]);
  return arbiters;
}

// One wait of each node asks the arbiters, and the first of them that answers decides.
void Job::Vote(Ballot& ballot) {
  const bool is_first_on_node = ballot.opened || arena().ClaimReport(ballot);
  if (!is_first_on_node || !network_ || network_->library.finalized() ||
      (!ballot.opened && Arbiters().size() == 1)) {
    ballot.is_won = is_first_on_node;
    return;
  }
  ControlChannel& control = network_->control;
  if (!ballot.opened) {
    ballot.opened = Now();
    for (const int arbiter : Arbiters())
      ballot.questions.push_back(control.AskToReport(arbiter, ballot));
  }
  control.Poll();
  std::optional<std::string> verdict = control.TakeAnswer(ballot.questions.front());
  if (!verdict && Now() - *ballot.opened < kBallotLasts) return;
  for (const std::int64_t question : ballot.questions) {
    if (!verdict) verdict = control.TakeAnswer(question);
    control.Forget(question);
  }
  ballot.is_won = verdict != "";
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

std::uint64_t Job::AddLongWait(const Activity& activity, int member) {
  return deadlock_detector_ ? deadlock_detector_->Open(activity, member) : 0;
}

void Job::RemoveLongWait(std::uint64_t serial) {
  if (deadlock_detector_) deadlock_detector_->Close(serial);
}

Finding Job::Diagnose(std::uint64_t serial) {
  return deadlock_detector_ && !network_->library.finalized() ? deadlock_detector_->Advance(serial)
                                                              : Finding{};
}

bool Job::NodeWasInterrupted() const {
  for (int process = 0; process < static_cast<int>(roster().processes.size()); ++process) {
    if (IsOnNode(process) && !arena().record(process).interrupted) return false;
  }
  return true;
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

bool Job::AdvanceFarewell() {
  const bool all_delivered = network_->control.Poll();
  if (!barrier_ && all_delivered) barrier_ = network_->library.Barrier(network_->comm);
  if (!barrier_ || !network_->library.Test(*barrier_)) return false;
  barrier_.reset();
  --barriers_left_;
  courier_->Close();
  return true;
}

bool Job::Farewell(std::uint32_t number, bool unless_awaited) {
  const bool is_new = own_record().farewells.exchange(number) != number;
  if (!network_) return true;
  if (is_new) {
    network_->control.SayFarewell();
    // The first barrier delivers every question, and the second every answer: MPI must end with
    // no message on its way.
    barriers_left_ = 2;
  }
  while (barriers_left_ > 0) {
    Backoff backoff(Seconds(1e-3));
    while (!AdvanceFarewell()) {
      const bool awaited = own_record().recalled.exchange(false) || network_->control.TakeRecall();
      if (awaited && unmet_allocation != 0) {
        End(1, "jaxmpi: " + OutOfMemory(roster().rank(), unmet_allocation));
      }
      if (awaited && unless_awaited) return false;
      std::this_thread::sleep_for(backoff.Next(kLongestSleep));
    }
  }
  return true;
}

void Job::PrepareToFail() {
  std::call_once(prepared_to_fail_, [this] { errands_.Run("failure"); });
}

void Job::EndFor(const std::exception& cause) {
  const bool lacks_memory = dynamic_cast<const std::bad_alloc*>(&cause) != nullptr;
  const std::string what = lacks_memory ? " ran out of memory in a collective. Give the job more"
                                        : jaxmpi::Join(" ends the job: ", cause.what());
  End(1, jaxmpi::Join("jaxmpi: rank ", roster().rank(), what));
}

void Job::End(int status, const std::string& cause) {
  const bool is_first = arena().ClaimFailure(status);
  status = arena().failure_status();
  if (is_first && !cause.empty()) PrintLine(cause);
  PrepareToFail();
  std::signal(SIGALRM, SIG_DFL);
  alarm(kAbortSeconds);  // In case flushing or MPI is stuck.
  std::fflush(nullptr);
  std::this_thread::sleep_for(kOutputDelay);
  if (network_ && !network_->library.finalized()) network_->library.Abort(status);
  _exit(status);
}

}  // namespace jaxmpi
