// One device's place in one group.
//
// Contract: a call is matched with the same call of the same run on the other members, whichever
// thread makes it. The calls of one run come in one order on all members; different runs may be
// under way at once. A call returns when the caller's buffers are free again. Groups do not wait
// for each other. After an error the member refuses further calls, as it is out of step.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "xla_overlay/base/recorder.h"
#include "xla_overlay/group/channel.h"
#include "xla_overlay/group/tuning.h"
#include "xla_overlay/pairing/pairing.h"
#include "xla_overlay/shm/channels.h"

namespace jaxmpi {

// What all groups of one process have in common.
struct Surroundings {
  const Roster& roster;
  const Tuning& tuning;
  const WaitLimits& limits;
  WaitMonitor& monitor;
  Node& node;
  Network* network;              // May be null in a job of one node.
  Recorder* recorder = nullptr;  // All processes have one, or none.
};

class Member {
 public:
  Member(const Surroundings& around, const std::vector<Device>& devices, int index);

  int index() const { return layout_.me; }
  int size() const { return static_cast<int>(layout_.size()); }
  bool spans_nodes() const { return layout_.node_count() > 1; }

  void Perform(const Call& call, const Run& run = {}, double deadline_seconds = 0);
  // The arrays of one all-reduce.
  void PerformTogether(const std::vector<Call>& arrays, const Run& run);

  // Pairs the run, if it is new to the group, ahead of that call.
  Pairing Meet(const Run& run, const Call& call = {});

  // A permute, all over MPI, in which members that neither send nor receive take no part.
  void Exchange(const Call& call, const Run& run);

  // For a profile: a library has computed and communicated for the whole group since then.
  void RecordScalapack(const Run& run, Seconds start) const;

  Totals Sum(const Traffic& (Channel::*traffic)() const);

 private:
  static constexpr int kExchangeChannel = Channels::kCount;

  Activity ActivityOf(const Task& task) const;
  Channel& ChannelAt(int number);
  void Check(const Call& call) const;
  Call OnlyWhatIsRead(const Call& all_reduce) const;
  Pairer::Outcome Pair(const Task& task, const Call* piggyback);
  void PerformInChannel(const Call& call, Task& task);
  template <typename Work>
  void Recording(const Call* call, Task& task, const Work& work);

  const Surroundings around_;
  const Layout layout_;
  std::optional<TagMatcher> matcher_;
  std::mutex mutex_;  // For making channels.
  std::array<std::unique_ptr<Channel>, kExchangeChannel + 1> made_;
  Channels channels_;
  std::mutex exchanging_;
  Pairer pairer_;
  std::atomic<bool> broken_{false};
};

}  // namespace jaxmpi
