// Names the cause when a process dies without a word, and ends the job where a launcher would not.
// The job must outlive the process: these leave threads and signal handlers behind.
#pragma once

#include "xla_overlay/monitor/job.h"

namespace jaxmpi {

// Ends this process when the launcher's process, an ancestor, is gone. It needs no job.
void WatchLauncher(int pid, int rank);

// Watches the next process on this node, and lets the one before watch this one.
void WatchNeighbour(Job& job);
// From now on this process's death is no failure.
void AllowExit(Job& job);

// Prints the rank and the signal at a crash, before the handlers that were there.
void ReportCrashes(Job& job);

// JAX's preemption notice takes SIGTERM from whoever had it, and then ignores it unless the script
// polls for it. Call the first before JAX starts that service and the second after: both then get
// the signal, and if nobody handles or polls it the process ends.
void RememberTermination();
void ShareTermination(Job& job);
void PreemptionIsPolled();

// Leaves the first Ctrl-C to the script, and ends the job at the second. Python itself acts on one
// only between bytecodes, so never in a collective that will not finish.
void EndAtSecondInterrupt(Job& job);
// Call after that, each time the script has set a handler of its own.
void CountInterrupts(Job& job);

}  // namespace jaxmpi
