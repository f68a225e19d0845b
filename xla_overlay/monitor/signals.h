// Names the signal that ends a rank. The job must outlive the process: the handlers stay.
#pragma once

#include "xla_overlay/monitor/job.h"

namespace jaxmpi {

// Prints the rank and the signal at a crash, unless the handler that was there recovers from it,
// and at any other fatal signal that has no handler.
void ReportCrashes(Job& job);

// JAX's preemption notice takes SIGTERM from whoever had it, and then ignores it unless the script
// polls for it. Call the first before JAX starts that service and the second after: both then get
// the signal, and if nobody handles or polls it the process ends. Python says for how many more
// seconds the first poll is to be awaited.
void RememberTermination();
void ShareTermination(Monitor& monitor, Job& job);
void PreemptionIsPolled();

// Leaves the first Ctrl-C to the script, and ends the job at the second. Python itself acts on one
// only between bytecodes, so never in a collective that will not finish.
void EndAtSecondInterrupt(Monitor& monitor, Job& job);
// Call after that, each time the script has set a handler of its own.
void CountInterrupts(Job& job);

}  // namespace jaxmpi
