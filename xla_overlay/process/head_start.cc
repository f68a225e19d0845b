#include "xla_overlay/process/head_start.h"

#include <utility>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/kernels/copy.h"

namespace jaxmpi {

HeadStart::HeadStart(std::size_t turns, Perform perform)
    : perform_(std::move(perform)), turns_(turns), thread_(&HeadStart::Work, this) {}

void HeadStart::Offer(std::size_t turn, const Call& array, std::function<bool()> await) {
  const std::lock_guard<std::mutex> lock(mutex_);
  turns_[turn] = {array, std::move(await)};
  changed_.notify_all();
}

void HeadStart::Work() {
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
