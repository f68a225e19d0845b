#include "xla_overlay/process/inquiry.h"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kLongestTrail = 256;
constexpr std::size_t kMostWaitsInAnswer = PostOffice::kLongestText / sizeof(Blocked);
constexpr Seconds kCensusLasts{2};
constexpr Seconds kSilence{0.5};

template <typename Plain>
std::string Pack(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Plain>
std::vector<Plain> Unpack(const std::string& text) {
  std::vector<Plain> values(text.size() / sizeof(Plain));
  text.copy(reinterpret_cast<char*>(values.data()), text.size());
  return values;
}

// The file reads "pid (name) state ...".
bool IsStopped(int pid) {
  std::string line;
  std::getline(std::ifstream(Join("/proc/", pid, "/stat")), line);
  const std::size_t state = line.rfind(") ");
  return state != std::string::npos && (line[state + 2] == 'T' || line[state + 2] == 't');
}

}  // namespace

Inquiries::Inquiries(const Roster& roster, const WaitLimits& limits, const Catalogue& catalogue,
                     PostOffice& post_office)
    : roster_(roster),
      patience_(limits.inquiry_seconds),
      catalogue_(catalogue),
      post_office_(post_office),
      bell_(eventfd(0, EFD_CLOEXEC)) {
  post_office.AnswerWith([this](const std::string& question) { return Answer(question); });
}

Inquiries::~Inquiries() { close(bell_); }

std::uint64_t Inquiries::Open(const Activity& activity, int member) {
  const LaunchOrder launch = activity.run.launch
                                 ? activity.run.launch->order
                                 : LaunchOrder{static_cast<int>(syscall(SYS_gettid))};
  const std::lock_guard<std::mutex> lock(mutex_);
  const Blocked blocked = Blocked::In(activity, member, ++last_serial_);
  open_.emplace(last_serial_, Inquiry{blocked, launch, Now(), Now()});
  return last_serial_;
}

void Inquiries::Close(std::uint64_t serial) {
  std::unique_lock<std::mutex> lock(mutex_);
  const std::optional<Trail> trail = std::move(open_.extract(serial).mapped().trail);
  lock.unlock();
  if (trail && trail->asked) post_office_.Forget(*trail->asked);
}

void Inquiries::TakeCensus(std::vector<int> active_threads, bool computing) {
  const std::lock_guard<std::mutex> lock(mutex_);
  census_ = {std::move(active_threads), computing, Now(), census_.requested};
}

void Inquiries::RequestCensus() {
  if (Now() - census_.requested < patience_ / 2) return;
  census_.requested = Now();
  eventfd_write(bell_, 1);
}

bool Inquiries::LacksThread(const LaunchOrder& run) const {
  if (!has_fixed_pools_ || census_.computing) return false;
  return catalogue_.AnyLaunch([&](const Launch& launch) {
    return launch.order.time == run.time && launch.arrival == Launch::kOnItsWay;
  });
}

// XLA runs a thread's programs in order, and so it does all programs on several local devices.
bool Inquiries::HasFreeThread() const {
  const std::map<int, LaunchOrder> last_launches = catalogue_.LastLaunchOfEachThread();
  // A program may still be on its way to the call if a thread that now sleeps has launched it, or
  // one that waits outside any program.
  const bool may_be_behind =
      last_launches.size() > 1 || std::any_of(open_.begin(), open_.end(), [](const auto& entry) {
        return entry.second.launch.local_devices == 0;
      });
  if (Now() - census_.taken > kCensusLasts || (census_.computing && may_be_behind)) return true;
  const auto is_held = [&](int thread) {
    const auto found = last_launches.find(thread);
    const LaunchOrder last = found != last_launches.end() ? found->second : LaunchOrder();
    return LacksThread(last) || std::any_of(open_.begin(), open_.end(), [&](const auto& entry) {
             const LaunchOrder& waiting = entry.second.launch;
             return waiting.thread == thread ||
                    (waiting.local_devices > 1 && last.local_devices > 1 &&
                     last.time > waiting.time);
           });
  };
  return !std::all_of(census_.active_threads.begin(), census_.active_threads.end(), is_held);
}

// The waits that keep a device from coming to the asker's call. None if it may be on its way.
std::string Inquiries::Answer(const std::string& text) {
  const Question question = Unpack<Question>(text).at(0);
  const std::lock_guard<std::mutex> lock(mutex_);
  std::vector<Blocked> waits;
  std::optional<Blocked> on_other_device;
  for (const auto& [serial, inquiry] : open_) {
    const Blocked& blocked = inquiry.blocked;
    if (blocked.device.index == question.device.index) {
      waits.push_back(blocked);
    } else if (inquiry.launch.local_devices > 1 && !blocked.IsIn(question.asker)) {
      on_other_device = blocked;
    }
  }
  if (waits.empty() && on_other_device) waits.push_back(*on_other_device);
  const bool has_way_out = waits.size() > kMostWaitsInAnswer || HasFreeThread();
  const std::map<int, LaunchOrder> last_launches = catalogue_.LastLaunchOfEachThread();
  const bool lacks_thread = last_launches.size() > 1 &&
                            std::any_of(last_launches.begin(), last_launches.end(),
                                        [&](const auto& last) { return LacksThread(last.second); });
  waits.resize(std::min(waits.size(), kMostWaitsInAnswer));
  std::string answer;
  for (Blocked& blocked : waits) {
    blocked.has_way_out = has_way_out;
    blocked.lacks_thread = lacks_thread;
    answer += Pack(blocked);
  }
  return answer;
}

std::string Inquiries::Silence(const Trail& trail, bool has_answered) const {
  const Process& silent = roster_.processes[trail.waits[trail.next].awaited.process];
  const bool is_on_node = silent.node == roster_.processes[roster_.process].node;
  if (is_on_node && IsStopped(silent.pid))
    return Join("rank ", silent.rank, " is stopped, by a signal or a debugger");
  if (is_on_node || has_answered)
    return Join("rank ", silent.rank, " is busy outside the collectives");
  return Join("rank ", silent.rank,
              " is silent: it is busy outside the collectives, stopped, or cut off");
}

// False while an answer is due.
bool Inquiries::Follow(Inquiry& inquiry, Trail& trail) {
  for (; trail.next < trail.waits.size(); ++trail.next) {
    const Blocked asker = trail.waits[trail.next];
    if (!trail.asked) {
      trail.asked_at = Now();
      trail.asked =
          post_office_.Ask(asker.awaited.process, Pack(Question{asker.awaited, asker.run}));
    }
    const auto answer = trail.asked ? post_office_.TakeAnswer(*trail.asked) : std::string();
    if (!answer) {
      if (trail.cause.empty() && Now() - trail.asked_at > kSilence)
        inquiry.finding = {Silence(trail, /*has_answered=*/false)};
      return false;
    }
    const bool has_answered = std::exchange(trail.asked, std::nullopt).has_value();
    if (answer->empty() || trail.waits.size() > kLongestTrail) {
      if (trail.cause.empty() && answer->empty()) trail.cause = Silence(trail, has_answered);
      trail.has_way_out = true;
      return true;
    }
    for (const Blocked& blocked : Unpack<Blocked>(*answer)) {
      trail.has_way_out |= blocked.has_way_out;
      trail.returns |= blocked.id() == inquiry.blocked.id();
      if (trail.cause.empty()) trail.cause = Disagreement(asker, blocked);
      const auto is_same = [&](const Blocked& seen) { return seen.id() == blocked.id(); };
      if (std::none_of(trail.waits.begin(), trail.waits.end(), is_same)) {
        trail.waits.push_back(blocked);
      }
    }
  }
  return true;
}

void Inquiries::Conclude(Inquiry& inquiry, const Trail& trail) {
  // Those who only wait for a deadlock leave the report to those in it.
  std::set<std::pair<int, std::uint64_t>> deadlock;
  for (const Blocked& blocked : trail.waits) {
    if (trail.returns && !trail.has_way_out) deadlock.insert(blocked.id());
  }
  const bool confirmed = !deadlock.empty() && deadlock == inquiry.last_deadlock;
  inquiry.finding = {ExplainTrail(trail.waits, trail.cause, confirmed), confirmed};
  inquiry.last_deadlock = deadlock;
  const Seconds waited = Now() - inquiry.opened;
  inquiry.next_trail =
      Now() +
      (deadlock.empty() ? std::clamp(waited / 16, patience_ / 2, patience_ * 3) : patience_);
}

Finding Inquiries::Advance(std::uint64_t serial) {
  std::unique_lock<std::mutex> lock(mutex_);
  RequestCensus();
  Inquiry& inquiry = open_.at(serial);
  lock.unlock();

  post_office_.Poll();
  if (!inquiry.trail && Now() >= inquiry.next_trail) {
    inquiry.trail.emplace(Trail{}).waits = {inquiry.blocked};
  }
  if (inquiry.trail && Follow(inquiry, *inquiry.trail)) {
    Conclude(inquiry, *inquiry.trail);
    inquiry.trail.reset();
  }
  return inquiry.finding;
}

}  // namespace jaxmpi
