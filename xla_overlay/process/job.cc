#include "xla_overlay/process/job.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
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

}  // namespace

Job::Job(const Settings& settings)
    : settings_(settings),
      node_{settings.node, settings.tuning.node, {settings.arena_file, roster().processes.size()}} {
  UseKernels(kVectorSets[tuning().vectors]);
  if (!settings.library) return;
  network_ = std::make_unique<Network>(*settings.library, settings.comm, settings.leaders_comm,
                                       roster().rank(), settings.tuning.network);
  inquiries_ = std::make_unique<Inquiries>(roster(), limits(), catalogue_, network_->post_office);
}

void Job::SetDeviceCount(std::size_t count) {
  if (network_) network_->device_count = count;
}

void Job::MoveMessages() { network_->post_office.Poll(); }

bool Job::IsOnNode(int process) const {
  return roster().processes[process].node == roster().processes[roster().process].node;
}

bool Job::HasLeft(int process) {
  if (!IsOnNode(process)) return network_->post_office.HasLeft(roster().processes[process].rank);
  return arena().record(process).farewells > own_record().farewells;
}

void Job::Recall(int process) {
  if (!IsOnNode(process)) return network_->post_office.Recall(roster().processes[process].rank);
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

// One wait of each node asks a few ranks, spread over the job. Only those that wait themselves can
// answer, and the first of them decides.
std::optional<bool> Job::ShouldReport(Ballot& ballot) {
  const Seconds period(limits().report_seconds);
  if (!network_ || network_->library.finalized())
    return ballot.opened || arena().ClaimReport(period);
  if (!ballot.opened) {
    if (!arena().ClaimReport(period)) return false;
    ballot.opened = Now();
    const std::size_t count = roster().processes.size();
    // An odd stride, so that they are not all the first of their nodes, who often write files.
    const std::size_t stride = DivideUp(count, kArbiters) | 1;
    for (std::size_t arbiter = 0; arbiter < count; arbiter += stride) {
      ballot.questions.push_back(network_->post_office.AskToReport(
          roster().processes[arbiter].rank,
          std::chrono::duration_cast<std::chrono::milliseconds>(period)));
    }
  }
  network_->post_office.Poll();
  if (Now() - *ballot.opened < kBallotLasts) return std::nullopt;
  std::optional<std::string> verdict;
  for (const std::int64_t question : ballot.questions) {
    if (!verdict) verdict = network_->post_office.TakeAnswer(question);
    network_->post_office.Forget(question);
  }
  return verdict != "";
}

std::uint64_t Job::OpenInquiry(const Activity& activity, int member) {
  return inquiries_ ? inquiries_->Open(activity, member) : 0;
}

void Job::CloseInquiry(std::uint64_t inquiry) {
  if (inquiries_) inquiries_->Close(inquiry);
}

Finding Job::Inquire(std::uint64_t inquiry) {
  return inquiries_ && !network_->library.finalized() ? inquiries_->Advance(inquiry) : Finding{};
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
  const Surroundings around{roster(), tuning(), limits(), *this, node_, network_.get()};
  return *members_.emplace(key, std::make_unique<Member>(around, devices, index)).first->second;
}

Totals Job::Sum(const Traffic& (Lane::*traffic)() const) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Totals totals;
  for (const auto& [key, member] : members_) totals += member->Sum(traffic);
  return totals;
}

std::size_t Job::Introductions() {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::size_t count = 0;
  for (const auto& [key, member] : members_) count += member->programs_met();
  return count;
}

// Without shared memory the devices of a process still meet, but in memory of its own.
Totals Job::SharedTotals() {
  return settings_.shared_memory ? Sum(&Lane::shared_traffic) : Totals{};
}
Totals Job::MpiTotals() { return Sum(&Lane::mpi_traffic); }

bool Job::AdvanceFarewell() {
  const bool all_delivered = network_->post_office.Poll();
  if (!barrier_ && all_delivered) barrier_ = network_->library.Barrier(network_->comm);
  if (!barrier_ || !network_->library.Test(*barrier_)) return false;
  barrier_.reset();
  --barriers_left_;
  return true;
}

bool Job::Farewell(std::uint32_t number, bool unless_awaited) {
  const bool is_new = own_record().farewells.exchange(number) != number;
  if (!network_) return true;
  if (is_new) {
    network_->post_office.SayFarewell();
    // The first barrier delivers every question, and the second every answer: MPI must end with
    // no message on its way.
    barriers_left_ = 2;
  }
  while (barriers_left_ > 0) {
    Backoff backoff(Seconds(1e-3));
    while (!AdvanceFarewell()) {
      const bool awaited =
          own_record().recalled.exchange(false) || network_->post_office.TakeRecall();
      if (awaited && unmet_allocation != 0) {
        End(1, "jaxmpi: " + OutOfMemory(roster().rank(), unmet_allocation));
      }
      if (awaited && unless_awaited) return false;
      std::this_thread::sleep_for(backoff.Next(kLongestSleep));
    }
  }
  return true;
}

void Job::End(int status, const std::string& cause) {
  const bool is_first = arena().ClaimFailure(status);
  status = arena().failure_status();
  if (is_first && !cause.empty()) PrintLine(cause);
  std::signal(SIGALRM, SIG_DFL);
  alarm(kAbortSeconds);  // In case flushing or MPI is stuck.
  std::fflush(nullptr);
  std::this_thread::sleep_for(kOutputDelay);
  if (network_ && !network_->library.finalized()) network_->library.Abort(status);
  _exit(status);
}

}  // namespace jaxmpi
