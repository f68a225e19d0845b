// Names a rank that dies without a word, and ends the job where a launcher would not.
// All that these are given must outlive the monitor.
#pragma once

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

}  // namespace jaxmpi
