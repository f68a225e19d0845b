// Before a device_put between processes, checks that the others have named the same two ends.
//
// A collective cannot do this: ranks that disagree do not agree on its members either, and a script
// must be able to catch the error. So neighbours tell each other how often they have named these
// ends. If the deadlock detector finds that they wait for each other, they all give up.
// Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/net/control_channel.h"

namespace jaxmpi {

class TransferCheck {
 public:
  TransferCheck(const Roster& roster, const WaitLimits& limits, WaitMonitor& monitor,
                ControlChannel& control);

  // `ends` is a digest, and `processes` are those of both ends, in one order on all. A process that
  // needs nothing from the others, and may be alone in the call, only tells them.
  bool Agree(std::uint64_t ends, const std::vector<int>& processes, bool only_tells);

 private:
  struct Count {
    enum State : std::uint8_t { kWaits, kGoesOn, kHasFailed };  // Of its sender.

    std::uint64_t key;
    std::int64_t value;
    State state;
  };

  void Tell(int process, const Count& count);
  bool Await(int process, std::uint64_t ends, std::int64_t count);
  void GiveUp(std::uint64_t ends, std::set<int> neighbours);

  const Roster& roster_;
  const WaitLimits& limits_;
  WaitMonitor& monitor_;
  ControlChannel& control_;
  Program device_put_;  // For reports.

  std::mutex mutex_;  // Never held while calling the control channel.
  struct Counts {
    std::int64_t named = 0, told = 0;
  };
  std::map<std::uint64_t, Counts> own_;
  std::map<std::pair<std::uint64_t, int>, Count> heard_;  // By ends and process.
  std::map<int, int> failures_;  // By process: those that it has told of, less those told to it.
};

}  // namespace jaxmpi
