// A rank's one native thread besides those that move data. It never needs Python's GIL.
//
// Ten times a second it runs each check: of the launcher, the other ranks, signals and questions.
// It sleeps on a lock that the next rank of the node holds for life, so that it hears of that one's
// death sooner than the launcher, which would end it before it could say who died.
#pragma once

#include <chrono>
#include <condition_variable>
#include <ctime>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace jaxmpi {

class Monitor {
 public:
  // It must not wait, and returns true to be run again within milliseconds.
  using Check = std::function<bool()>;
  // It returns by that time of CLOCK_REALTIME.
  using Sleep = std::function<void(const timespec& until)>;

  static constexpr std::chrono::milliseconds kTick{100};

  // Started at its first use, and never ended.
  static Monitor& OfProcess();

  Monitor();
  ~Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  void Add(Check check);
  // Only from a check. An empty function brings the plain sleep back.
  void SleepWith(Sleep sleep) { sleep_ = std::move(sleep); }

 private:
  void Run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Check> added_;
  bool is_ending_ = false;
  Sleep sleep_;
  std::thread thread_;
};

}  // namespace jaxmpi
