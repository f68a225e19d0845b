#pragma once

#include <chrono>

namespace jaxmpi {

using Seconds = std::chrono::duration<double>;

inline Seconds Now() { return std::chrono::steady_clock::now().time_since_epoch(); }

// Adds its lifetime to a total, unless that is null.
class Stopwatch {
 public:
  explicit Stopwatch(Seconds* total) : total_(total) {
    if (total_ != nullptr) *total_ -= Now();
  }
  ~Stopwatch() {
    if (total_ != nullptr) *total_ += Now();
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

 private:
  Seconds* total_;
};

}  // namespace jaxmpi
