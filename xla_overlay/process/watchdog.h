// Names the cause when a process dies without a word, and ends the job where a launcher would not.
// The job must outlive the process: these leave threads and signal handlers behind.
#pragma once

#include "xla_overlay/process/job.h"

namespace jaxmpi {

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

// Python acts on Ctrl-C only between bytecodes. Ends the job if that takes too long, as it does in
// a collective that will never finish.
void EnforceInterrupts(Job& job);
void InterruptWasHandled();

}  // namespace jaxmpi
