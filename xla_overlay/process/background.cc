#include "xla_overlay/process/background.h"

#include <thread>
#include <utility>

namespace jaxmpi {

void Background::Start(std::int32_t launch_id, Work work) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto [queue, is_new] = queues_.try_emplace(launch_id);
  queue->second.push_back(std::move(work));
  threads_ = queues_.size();
  if (is_new) std::thread(&Background::WorkOff, this, launch_id).detach();
}

bool Background::IsBusyWith(std::int32_t launch_id) {
  if (threads_ == 0) return false;
  const std::lock_guard<std::mutex> lock(mutex_);
  return queues_.count(launch_id) != 0;
}

void Background::Await(std::int32_t launch_id) {
  if (threads_ == 0) return;
  std::unique_lock<std::mutex> lock(mutex_);
  emptied_.wait(lock, [&] { return queues_.count(launch_id) == 0; });
}

void Background::WorkOff(std::int32_t launch_id) {
  for (bool is_last = false; !is_last;) {
    std::unique_lock<std::mutex> lock(mutex_);
    std::deque<Work>& queue = queues_.at(launch_id);
    const Work work = std::move(queue.front());
    queue.pop_front();
    lock.unlock();
    work.perform();

    lock.lock();
    is_last = queue.empty();
    if (is_last) {
      queues_.erase(launch_id);
      threads_ = queues_.size();
      emptied_.notify_all();
    }
    lock.unlock();
    work.announce();
  }
}

}  // namespace jaxmpi
