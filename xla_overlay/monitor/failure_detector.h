// Names a rank that dies without a word, and ends the job where a launcher would not.
// All that these are given must outlive the monitor.
#pragma once

#include <atomic>
#include <map>

#include "xla_overlay/monitor/job.h"
#include "xla_overlay/monitor/monitor.h"

namespace jaxmpi {

// Ends this process when the launcher's process, an ancestor, is gone. It needs no job.
void WatchLauncher(Monitor& monitor, int pid, int rank);

// While ranks start, and have no shared memory yet: names one of these that a signal kills, and
// removes the files with those prefixes. It returns what ends the watch.
std::function<void()> WatchWhileStarting(Monitor& monitor, const std::map<int, int>& rank_by_pid,
                                         const std::vector<std::string>& leftovers);

// Watches the next process on this node, and lets the one before watch this one. One that stays
// stopped for that long ends the job too. Without MPI, this is also how a failure ends the rest.
void WatchNeighbour(Monitor& monitor, Job& job, Seconds longest_stop);

// Connections along a tree of all processes, for a launcher that lets them run on after a failure.
// One that leaves sends its status, and the kernel closes the connections of one that dies. Its
// neighbours pass a failure on, and exit. It needs no job.
class FailureTree {
 public:
  // `links` has a socket to each neighbour, by its process.
  FailureTree(Monitor& monitor, int process, const std::map<int, int>& links);

  void Leave(int status);
  bool has_left() const { return has_left_; }

 private:
  void Follow(int neighbour, std::optional<int> status);

  const int process_;
  const std::map<int, int> links_;
  std::atomic<bool> has_left_{false};
};

}  // namespace jaxmpi
