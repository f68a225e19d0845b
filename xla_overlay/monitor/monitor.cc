#include "xla_overlay/monitor/monitor.h"

#include <chrono>
#include <utility>

#include "xla_overlay/base/thread.h"

namespace jaxmpi {

using std::chrono::nanoseconds, std::chrono::system_clock;

constexpr std::chrono::milliseconds kHurriedTick{4};

Monitor& Monitor::OfProcess() {
  static auto* const monitor = new Monitor;
  return *monitor;
}

Monitor::Monitor() : thread_(StartThread("jaxmpi monitor", [this] { Run(); })) {}

Monitor::~Monitor() {
  std::unique_lock<std::mutex> lock(mutex_);
  is_ending_ = true;
  lock.unlock();
  changed_.notify_one();
  thread_.join();
}

void Monitor::Add(Check check) {
  const std::lock_guard<std::mutex> lock(mutex_);
  added_.push_back(std::move(check));
  changed_.notify_one();
}

void Monitor::Run() {
  std::vector<Check> checks;
  std::unique_lock<std::mutex> lock(mutex_);
  while (!is_ending_) {
    for (Check& check : std::exchange(added_, {})) checks.push_back(std::move(check));
    lock.unlock();
    bool hurries = false;
    for (const Check& check : checks) hurries |= check();

    // All ranks wake at the same moments, so that they delay a collective once, not each in turn.
    const nanoseconds tick = hurries ? kHurriedTick : kTick;
    const nanoseconds next = (system_clock::now().time_since_epoch() / tick + 1) * tick;
    if (sleep_) sleep_({next.count() / std::nano::den, next.count() % std::nano::den});
    lock.lock();
    changed_.wait_until(lock, system_clock::time_point(next),
                        [this] { return is_ending_ || sleep_ || !added_.empty(); });
  }
}

}  // namespace jaxmpi
