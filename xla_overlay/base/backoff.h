// How a thread polls: it spins, yields, and then sleeps.
#pragma once

#include <atomic>
#include <chrono>

#include "xla_overlay/base/clock.h"

namespace jaxmpi {

inline void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

// A waiting device first spins, then polls while it yields its core, and then sleeps.
struct Patience {
  int spins;
  std::chrono::microseconds polling, longest_sleep;
};

// While this is true, the thread's waits take short naps in place of yielding. The scheduler would
// keep a thread that yields behind the computing for milliseconds.
inline thread_local const std::atomic<bool>* shares_core_with_computing = nullptr;

// Yields the core for a while, and then asks for ever longer sleeps.
class Backoff {
 public:
  explicit Backoff(Seconds polling) : polling_(polling) {}

  // Zero after yielding: poll again. Otherwise the caller is to sleep this long at most.
  Seconds Next(Seconds longest);
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }

 private:
  Seconds polling_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace jaxmpi
