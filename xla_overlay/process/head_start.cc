#include "xla_overlay/process/head_start.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/kernels/copy.h"

namespace jaxmpi {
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

HeadStart::HeadStart(std::size_t turns, Perform perform)
    : perform_(std::move(perform)), turns_(turns), thread_(&HeadStart::Work, this) {}

void HeadStart::Offer(std::size_t turn, const Call& array, std::function<bool()> await) {
  const std::lock_guard<std::mutex> lock(mutex_);
  turns_[turn] = {array, std::move(await)};
  changed_.notify_all();
}

void HeadStart::Work() {
  AskForShortTurns();
  shares_core_with_computing = &computing_;
  std::unique_lock<std::mutex> lock(mutex_);
  for (const Offered& turn : turns_) {
    changed_.wait(lock, [&] { return turn.await || !computing_; });
    if (!turn.await) break;
    lock.unlock();
    const bool is_computed = turn.await();
    Call in_place = turn.array;
    in_place.recv = const_cast<std::byte*>(in_place.send);
    if (is_computed) perform_(in_place);
    lock.lock();
    if (!is_computed) break;
    ++summed_;
    changed_.notify_all();
  }
  has_stopped_ = true;
  changed_.notify_all();
}

std::size_t HeadStart::Finish() {
  std::unique_lock<std::mutex> lock(mutex_);
  computing_ = false;
  changed_.notify_all();
  std::size_t delivered = 0;
  while (true) {
    changed_.wait(lock, [&] { return summed_ > delivered || has_stopped_; });
    if (summed_ == delivered) break;
    lock.unlock();
    const Call& array = turns_[delivered++].array;
    if (array.recv != array.send) Copy(array.recv, array.send, array.bytes);
    lock.lock();
  }
  lock.unlock();
  thread_.join();
  return delivered;
}

}  // namespace jaxmpi
