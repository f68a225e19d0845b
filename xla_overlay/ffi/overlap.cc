#include "xla_overlay/ffi/overlap.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "xla_overlay/base/wait.h"

namespace jaxmpi::ffi {
namespace {

std::atomic<std::size_t> arrays_summed{0};

// From Linux 6.12, a thread that asks for short turns gets the core as soon as it wakes.
void AskForShortTurns() {
  struct {  // The kernel's sched_attr.
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime_ns, deadline_ns, period_ns;
  } own{};
  if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) != 0 || own.policy != SCHED_OTHER) return;
  own.runtime_ns = 300'000;
  syscall(SYS_sched_setattr, 0, &own, 0);
}

}  // namespace

Overlap::Overlap(Job& job, Member& member, const Run& run)
    : job_(job), member_(member), run_(run), thread_([this] { job_.OrEnd([this] { Work(); }); }) {}

void Overlap::Start(const Call& array) {
  const std::lock_guard<std::mutex> lock(mutex_);
  arrays_.push_back(array);
  changed_.notify_all();
}

void Overlap::Work() {
  AskForShortTurns();
  shares_core_with_computing = &computing_;
  for (std::size_t next = 0;; ++next) {
    std::unique_lock<std::mutex> lock(mutex_);
    changed_.wait(lock, [&] { return next < arrays_.size() || !computing_; });
    if (next == arrays_.size()) return;
    const Call array = arrays_[next];
    lock.unlock();
    const Differences differences = member_.Meet(run_, array).differences;
    is_agreed_ = !differences.early && !differences.combined && !differences.narrowed;
    if (!is_agreed_) return;
    member_.PerformTogether({array}, run_);
    ++arrays_summed;
  }
}

bool Overlap::Wait() {
  std::unique_lock<std::mutex> lock(mutex_);
  computing_ = false;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
  return is_agreed_;
}

std::size_t Overlap::ArraysSummed() { return arrays_summed; }

}  // namespace jaxmpi::ffi
