// Makes a run's calls in a thread, one after the other, while the program computes.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace jaxmpi::ffi {

class Overlap {
 public:
  Overlap();
  ~Overlap();  // Waits for all calls.
  Overlap(const Overlap&) = delete;
  Overlap& operator=(const Overlap&) = delete;

  // `perform` must not throw.
  void Start(const std::byte* result, std::function<void()> perform);
  // Until the call with that result is over. Returns whether all are.
  bool Wait(const std::byte* result);

 private:
  struct Started {
    const std::byte* result;
    std::function<void()> perform;
  };
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Started> calls_;  // The first is being made.
  bool is_closed_ = false;
  std::atomic<bool> computing_{true};
  std::thread thread_;
};

}  // namespace jaxmpi::ffi
