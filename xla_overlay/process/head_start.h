// Sums the first arrays of an all-reduce, in a thread, while the program computes the others.
//
// The results' buffers may be in other use until the all-reduce itself comes. So each array is
// summed where it lies, and copied then.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "xla_overlay/base/call.h"

namespace jaxmpi {

class HeadStart {
 public:
  using Perform = std::function<void(const Call&)>;

  HeadStart(std::size_t turns, Perform perform);

  // Arrays may be offered in any order, and are sent in that of their turns. `await` returns once
  // the array is computed, or false if that has failed.
  void Offer(std::size_t turn, const Call& array, std::function<bool()> await);

  // Must be called. Delivers the arrays before the first that was not offered, and counts them.
  std::size_t Finish();

 private:
  struct Offered {
    Call array;
    std::function<bool()> await;
  };
  void Work();

  const Perform perform_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Offered> turns_;
  std::size_t summed_ = 0;
  bool has_stopped_ = false;
  std::atomic<bool> computing_{true};
  std::thread thread_;
};

}  // namespace jaxmpi
