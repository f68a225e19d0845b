#include "xla_overlay/ffi/overlap.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "xla_overlay/base/wait.h"

namespace jaxmpi::ffi {
namespace {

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

Overlap::Overlap() : thread_(&Overlap::Work, this) {}

Overlap::~Overlap() {
  std::unique_lock<std::mutex> lock(mutex_);
  is_closed_ = true;
  computing_ = false;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
}

void Overlap::Start(const std::byte* result, std::function<void()> perform) {
  const std::lock_guard<std::mutex> lock(mutex_);
  calls_.push_back({result, std::move(perform)});
  changed_.notify_all();
}

bool Overlap::Wait(const std::byte* result) {
  std::unique_lock<std::mutex> lock(mutex_);
  computing_ = false;
  changed_.wait(lock, [&] {
    return std::none_of(calls_.begin(), calls_.end(),
                        [&](const Started& each) { return each.result == result; });
  });
  computing_ = true;
  return calls_.empty();
}

void Overlap::Work() {
  AskForShortTurns();
  shares_core_with_computing = &computing_;
  std::unique_lock<std::mutex> lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !calls_.empty() || is_closed_; });
    if (calls_.empty()) return;
    const std::function<void()> perform = std::move(calls_.front().perform);
    lock.unlock();
    perform();
    lock.lock();
    calls_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace jaxmpi::ffi
