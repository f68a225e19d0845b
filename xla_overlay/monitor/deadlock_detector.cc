#include "xla_overlay/monitor/deadlock_detector.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "xla_overlay/base/error.h"
#include "xla_overlay/monitor/proc.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kLongestTrail = 256;
constexpr std::size_t kMostWaitsInAnswer = 7;
constexpr Seconds kSampleLasts{2};
constexpr Seconds kSilence{0.5};

}  // namespace

DeadlockDetector::DeadlockDetector(const Roster& roster, const WaitLimits& limits, const Runs& runs,
                                   const StateTable& table, ControlChannel& control)
    : roster_(roster),
      patience_(limits.long_wait_seconds),
      runs_(runs),
      table_(table),
      control_(control) {
  control.On(Subject::kWaits, [this](const auto& header, const std::string& text) {
    control_.Reply(header, Answer(Unpack<Question>(text)));
  });
}

std::uint64_t DeadlockDetector::Open(const Activity& activity, int member) {
  const LaunchOrder launch = activity.run.launch
                                 ? OrderOf(*activity.run.launch)
                                 : LaunchOrder{static_cast<int>(syscall(SYS_gettid))};
  const std::lock_guard<std::mutex> lock(mutex_);
  const Blocked blocked = Blocked::In(activity, member, ++last_serial_);
  open_.emplace(last_serial_, LongWait{blocked, launch, Now(), Now()});
  return last_serial_;
}

void DeadlockDetector::Close(std::uint64_t serial) {
  std::unique_lock<std::mutex> lock(mutex_);
  const std::optional<Trail> trail = std::move(open_.extract(serial).mapped().trail);
  lock.unlock();
  if (trail && trail->asked) control_.Forget(*trail->asked);
}

DeadlockDetector::Threads DeadlockDetector::ThreadsOfScript() const {
  const auto answer = table_.AnswerSince(roster_.process, Topic::kThreads, Now() - kSampleLasts);
  std::istringstream numbers(answer.value_or(""));
  Threads threads;
  threads.is_known = static_cast<bool>(numbers >> threads.computing);
  for (int thread = 0; numbers >> thread;) threads.active.push_back(thread);
  return threads;
}

bool DeadlockDetector::LacksThread(const LaunchOrder& run, const Threads& threads) const {
  return has_fixed_pools_ && !threads.computing && runs_.IsOnItsWay(run);
}

// XLA runs a thread's programs in order, and so it does all programs on several local devices.
bool DeadlockDetector::HasFreeThread(const Threads& threads) const {
  const std::map<int, LaunchOrder> last_launches = runs_.LastLaunchOfEachThread();
  // A program may still be on its way to the call if a thread that now sleeps has launched it, or
  // one that waits outside any program.
  const bool may_be_behind =
      last_launches.size() > 1 || std::any_of(open_.begin(), open_.end(), [](const auto& entry) {
        return entry.second.launch.local_devices == 0;
      });
  if (!threads.is_known || (threads.computing && may_be_behind)) return true;
  const auto is_held = [&](int thread) {
    const auto found = last_launches.find(thread);
    const LaunchOrder last = found != last_launches.end() ? found->second : LaunchOrder();
    return LacksThread(last, threads) ||
           std::any_of(open_.begin(), open_.end(), [&](const auto& entry) {
             const LaunchOrder& waiting = entry.second.launch;
             return waiting.thread == thread ||
                    (waiting.local_devices > 1 && last.local_devices > 1 &&
                     last.time > waiting.time);
           });
  };
  return !std::all_of(threads.active.begin(), threads.active.end(), is_held);
}

// The waits that keep a device from coming to the asker's call. None if it may be on its way.
std::string DeadlockDetector::Answer(const Question& question) {
  const Threads threads = ThreadsOfScript();
  const std::lock_guard<std::mutex> lock(mutex_);
  std::vector<Blocked> waits;
  std::optional<Blocked> on_other_device;
  for (const auto& [serial, wait] : open_) {
    const Blocked& blocked = wait.blocked;
    if (blocked.device.index == question.device.index) {
      waits.push_back(blocked);
    } else if (wait.launch.local_devices > 1 && !blocked.IsIn(question.asker)) {
      on_other_device = blocked;
    }
  }
  if (waits.empty() && on_other_device) waits.push_back(*on_other_device);
  const bool has_way_out = waits.size() > kMostWaitsInAnswer || HasFreeThread(threads);
  const std::map<int, LaunchOrder> last_launches = runs_.LastLaunchOfEachThread();
  const bool lacks_thread =
      last_launches.size() > 1 &&
      std::any_of(last_launches.begin(), last_launches.end(),
                  [&](const auto& last) { return LacksThread(last.second, threads); });
  waits.resize(std::min(waits.size(), kMostWaitsInAnswer));
  std::string answer;
  for (Blocked& blocked : waits) {
    blocked.has_way_out = has_way_out;
    blocked.lacks_thread = lacks_thread;
    answer += Pack(blocked);
  }
  return answer;
}

std::string DeadlockDetector::Silence(const Trail& trail, bool has_answered) const {
  const Process& silent = roster_.processes[trail.waits[trail.next].awaited.process];
  const bool is_on_node = silent.node == roster_.processes[roster_.process].node;
  if (is_on_node && std::toupper(StateOf(silent.pid).letter) == 'T')
    return Join("rank ", silent.rank, " is stopped, by a signal or a debugger");
  if (is_on_node || has_answered)
    return Join("rank ", silent.rank, " is busy outside the collectives");
  return Join("rank ", silent.rank,
              " is silent: it is busy outside the collectives, stopped, or cut off");
}

// False while an answer is due.
bool DeadlockDetector::Follow(LongWait& wait, Trail& trail) {
  for (; trail.next < trail.waits.size(); ++trail.next) {
    const Blocked asker = trail.waits[trail.next];
    if (!trail.asked && !control_.IsOverdue(asker.awaited.process, Subject::kWaits)) {
      trail.asked_at = Now();
      trail.asked = control_.Ask(asker.awaited.process, Subject::kWaits,
                                 Pack(Question{asker.awaited, asker.run}));
    }
    const auto answer = trail.asked ? control_.TakeAnswer(*trail.asked) : std::string();
    if (!answer) {
      if (trail.cause.empty() && Now() - trail.asked_at > kSilence)
        wait.finding = {Silence(trail, /*has_answered=*/false)};
      return false;
    }
    const bool has_answered = std::exchange(trail.asked, std::nullopt).has_value();
    if (answer->empty() || trail.waits.size() > kLongestTrail) {
      if (trail.cause.empty() && answer->empty()) trail.cause = Silence(trail, has_answered);
      trail.has_way_out = true;
      return true;
    }
    for (std::size_t at = 0; at < answer->size(); at += sizeof(Blocked)) {
      const auto blocked = Unpack<Blocked>(*answer, at);
      trail.has_way_out |= blocked.has_way_out;
      trail.returns |= blocked.id() == wait.blocked.id();
      if (trail.cause.empty()) trail.cause = Disagreement(asker, blocked);
      const auto is_same = [&](const Blocked& seen) { return seen.id() == blocked.id(); };
      if (std::none_of(trail.waits.begin(), trail.waits.end(), is_same)) {
        trail.waits.push_back(blocked);
      }
    }
  }
  return true;
}

void DeadlockDetector::Conclude(LongWait& wait, const Trail& trail) {
  // Those who only wait for a deadlock leave the report to those in it.
  std::set<std::pair<int, std::uint64_t>> deadlock;
  for (const Blocked& blocked : trail.waits) {
    if (trail.returns && !trail.has_way_out) deadlock.insert(blocked.id());
  }
  const bool confirmed = !deadlock.empty() && deadlock == wait.last_deadlock;
  wait.finding = {ExplainTrail(trail.waits, trail.cause, confirmed), confirmed};
  wait.last_deadlock = deadlock;
  const Seconds waited = Now() - wait.opened;
  wait.next_trail =
      Now() +
      (deadlock.empty() ? std::clamp(waited / 16, patience_ / 2, patience_ * 3) : patience_);
}

Finding DeadlockDetector::Advance(std::uint64_t serial) {
  std::unique_lock<std::mutex> lock(mutex_);
  if (Now() - threads_asked_ > patience_ / 2) {
    threads_asked_ = Now();
    table_.Ask(roster_.process, Topic::kThreads);
  }
  LongWait& wait = open_.at(serial);
  lock.unlock();

  control_.Poll();
  if (!wait.trail && Now() >= wait.next_trail) {
    wait.trail.emplace(Trail{}).waits = {wait.blocked};
  }
  if (wait.trail && Follow(wait, *wait.trail)) {
    Conclude(wait, *wait.trail);
    wait.trail.reset();
  }
  return wait.finding;
}

}  // namespace jaxmpi
