// Calls that go on while their program computes.
//
// A run's calls still come one after another, in the order in which XLA started them: a thread
// works off those that are queued, and any other call of the run first waits for it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

namespace jaxmpi {

class Background {
 public:
  struct Work {
    std::function<void()> perform, announce;
  };

  void Start(std::int32_t launch_id, Work work);
  bool IsBusyWith(std::int32_t launch_id);
  void Await(std::int32_t launch_id);

 private:
  void WorkOff(std::int32_t launch_id);

  std::mutex mutex_;
  std::condition_variable emptied_;
  std::map<std::int32_t, std::deque<Work>> queues_;  // Each has a thread.
  std::atomic<std::size_t> threads_{0};
};

}  // namespace jaxmpi
