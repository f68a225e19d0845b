// Finds out why a wait is long, and whether it can ever end.
//
// A waiting device asks the rank that it awaits what that one is waiting for, and so on. If the
// trail leads back to it, and no thread on the way is free to make the missing call, the ranks are
// deadlocked. The same trail must be found twice, as its parts are seen at different times.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "xla_overlay/monitor/blocked.h"
#include "xla_overlay/monitor/state_table.h"
#include "xla_overlay/net/network.h"
#include "xla_overlay/pairing/pairing.h"

namespace jaxmpi {

class DeadlockDetector {
 public:
  DeadlockDetector(const Roster& roster, const WaitLimits& limits, const Runs& runs,
                   const StateTable& table, ControlChannel& control);

  std::uint64_t Open(const Activity& activity, int member);
  void Close(std::uint64_t serial);
  Finding Advance(std::uint64_t serial);

  // Then a run may be unable to begin because waiting ones hold all of XLA's threads.
  void NoteThatPoolsAreFixed() { has_fixed_pools_ = true; }

 private:
  struct Question {
    Device device;
    Blocked::Run asker;
  };
  struct Trail {
    std::vector<Blocked> waits;  // The device's own first.
    std::size_t next = 0;
    std::optional<std::int64_t> asked;
    Seconds asked_at{};
    bool returns = false, has_way_out = false;
    std::string cause;
  };
  // Only `blocked` and `launch` are for other threads than the waiting one.
  struct LongWait {
    Blocked blocked;
    LaunchOrder launch;
    Seconds opened, next_trail;
    std::optional<Trail> trail{};
    std::set<std::pair<int, std::uint64_t>> last_deadlock{};
    Finding finding{};
  };
  // The script's threads that are not asleep until another wakes them, as Python last saw them.
  struct Threads {
    bool is_known = false, computing = false;
    std::vector<int> active;
  };

  std::string Answer(const Question& question);
  Threads ThreadsOfScript() const;
  bool LacksThread(const LaunchOrder& run, const Threads& threads) const;
  bool HasFreeThread(const Threads& threads) const;
  bool Follow(LongWait& wait, Trail& trail);
  void Conclude(LongWait& wait, const Trail& trail);
  std::string Silence(const Trail& trail, bool has_answered) const;

  const Roster& roster_;
  const Seconds patience_;
  const Runs& runs_;
  const StateTable& table_;
  ControlChannel& control_;
  bool has_fixed_pools_ = false;

  std::mutex mutex_;  // Never held while calling the control channel.
  std::map<std::uint64_t, LongWait> open_;
  std::uint64_t last_serial_ = 0;
  Seconds threads_asked_{};
};

}  // namespace jaxmpi
