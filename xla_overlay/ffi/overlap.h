// Sums the first arrays of an all-reduce, in a thread, while the program computes the others.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <thread>
#include <vector>

#include "xla_overlay/process/job.h"

namespace jaxmpi::ffi {

class Overlap {
 public:
  Overlap(Job& job, Member& member, const Run& run);

  // Each is summed where it lies, in this order.
  void Start(const Call& array);
  // Must be called. False, with nothing summed, if the members have not all planned the same.
  bool Wait();

  static std::size_t ArraysSummed();  // By this process.

 private:
  void Work();

  Job& job_;
  Member& member_;
  const Run run_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Call> arrays_;
  bool is_agreed_ = true;
  std::atomic<bool> computing_{true};
  std::thread thread_;
};

}  // namespace jaxmpi::ffi
