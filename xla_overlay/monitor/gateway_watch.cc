#include "xla_overlay/monitor/gateway_watch.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>
#include <utility>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/thread.h"
#include "xla_overlay/monitor/ending.h"
#include "xla_overlay/monitor/proc.h"

namespace jaxmpi {
namespace {

struct Gateway {
  int pid;
  Seconds longest_stop;
  std::vector<std::string> leftovers;
  Seconds last_look{}, stopped_for{};  // Only the monitor uses these.
};

// It is never freed, as the monitor outlives static objects.
std::shared_ptr<Gateway>& watched_gateway = *new std::shared_ptr<Gateway>;

[[noreturn]] void EndWithout(const Gateway& gateway, const std::string& what) {
  for (const std::string& path : gateway.leftovers) std::remove(path.c_str());
  ending::End(1, Join("jaxmpi: the coordinator's gateway (pid ", gateway.pid, ", beside ",
                      ending::NameOf({0}), ") ", what,
                      ", ending the job. The ranks reach each other through that process, so it "
                      "must run as long as they do"));
}

// Empty while it lives.
std::string CauseOfDeath(const ProcessState& state) {
  if (state.killed_by != 0) return Join("was killed by signal ", state.killed_by);
  return state.is_exiting || state.letter == 'X' ? "was killed or has crashed" : "";
}

void LookAtGateway() {
  const std::shared_ptr<Gateway> gateway = std::atomic_load(&watched_gateway);
  if (!gateway) return;
  const ProcessState state = StateOf(gateway->pid);
  // A long time between two looks does not count, as a batch system may suspend the whole job.
  const Seconds since = Now() - std::exchange(gateway->last_look, Now());
  const Seconds counted = std::min<Seconds>(since, 2 * Monitor::kTick);
  gateway->stopped_for = state.letter == 'T' ? gateway->stopped_for + counted : Seconds();
  std::string what = CauseOfDeath(state);
  if (gateway->stopped_for > gateway->longest_stop) what = "has been stopped by a signal";
  if (what.empty() || std::atomic_exchange(&watched_gateway, {}) != gateway) return;
  StartThread("jaxmpi abort", [gateway, what] { EndWithout(*gateway, what); }).detach();
}

}  // namespace

void WatchGateway(Monitor& monitor, int pid, Seconds longest_stop,
                  const std::vector<std::string>& leftovers) {
  std::atomic_store(&watched_gateway,
                    std::make_shared<Gateway>(Gateway{pid, longest_stop, leftovers}));
  static std::once_flag added;
  std::call_once(added, [&monitor] {
    monitor.Add([] {
      LookAtGateway();
      return false;
    });
  });
}

void StopWatchingGateway() { std::atomic_store(&watched_gateway, {}); }

void EndIfGatewayIsGone() {
  const std::shared_ptr<Gateway> gateway = std::atomic_load(&watched_gateway);
  if (!gateway) return;
  const std::string what = CauseOfDeath(StateOf(gateway->pid));
  if (!what.empty() && std::atomic_load(&watched_gateway) == gateway) EndWithout(*gateway, what);
}

}  // namespace jaxmpi
