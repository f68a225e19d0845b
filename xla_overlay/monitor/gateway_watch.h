// Process 0's watch over the gateway, the process through which all ranks reach JAX's coordinator.
// Without it JAX would abort every rank, and blame the wrong one. Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "xla_overlay/base/clock.h"
#include "xla_overlay/monitor/monitor.h"

namespace jaxmpi {

// Ends the job if that process dies, or stays stopped for that long. It first removes the files and
// then empty folders in `leftovers`, as the gateway would have.
void WatchGateway(Monitor& monitor, int pid, Seconds longest_stop,
                  const std::vector<std::string>& leftovers);
// Call it before the gateway is told to end.
void StopWatchingGateway();

// For a thread that has lost its connection, and so knows sooner than the monitor.
void EndIfGatewayIsGone();

}  // namespace jaxmpi
