#include "xla_overlay/monitor/failure_detector.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <memory>
#include <thread>

#include "xla_overlay/base/error.h"
#include "xla_overlay/monitor/ending.h"
#include "xla_overlay/monitor/proc.h"

namespace jaxmpi {
namespace {

// A launcher that ends the job itself reports the dead rank's status, which is the better one.
constexpr Seconds kLauncherGrace{2};
constexpr Seconds kBetweenLooks{1};  // At /proc.

void HoldLife(StateTable::Row& row) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&row.life, &attributes);
  pthread_mutex_lock(&row.life);
  row.holds_life = true;
}

void ReportDeath(int rank, int signal) {
  PrintLine(Join("jaxmpi: rank ", rank, " was killed ",
                 signal == 0 || signal == SIGKILL
                     ? "(by SIGKILL, the out-of-memory killer or a direct exit)"
                     : Join("by signal ", signal)));
}

// Only one socket of the node can have a name, which this one keeps.
bool IsFirstToSee(int pid) {
  sockaddr_un address{AF_UNIX, {}};
  Join("jaxmpi-killed-", pid).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const int claim = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  return bind(claim, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
         ending::Claim(1);
}

void EverySecond(Monitor& monitor, std::function<void()> look) {
  monitor.Add([look = std::move(look), due = Now()]() mutable {
    if (Now() < due) return false;
    due = Now() + kBetweenLooks;
    look();
    return false;
  });
}

void OnExitOf(Job& job, int process) {
  const Process& dead = job.roster().processes[process];
  const int signal = StateOf(dead.pid).killed_by;
  const bool is_needed = !job.table()[process].may_exit;
  if ((is_needed || signal != 0) && job.table().ClaimFailure(1)) ReportDeath(dead.rank, signal);
  if (is_needed) job.EndAfter(kLauncherGrace, 1, "");
}

}  // namespace

void WatchLauncher(Monitor& monitor, int pid, int rank) {
  EverySecond(monitor, [pid, rank] {
    if (const char state = StateOf(pid).letter; state != 'Z' && state != 'X') return;
    PrintLine(Join("jaxmpi: rank ", rank, " ends, as its launcher is gone"));
    _exit(1);
  });
}

std::function<void()> WatchWhileStarting(Monitor& monitor, const std::map<int, int>& rank_by_pid,
                                         const std::vector<std::string>& leftovers) {
  const auto is_over = std::make_shared<std::atomic<bool>>(rank_by_pid.empty());
  monitor.Add([=] {
    for (const auto& [pid, rank] : rank_by_pid) {
      const int signal = *is_over ? 0 : StateOf(pid).killed_by;
      if (signal == 0) continue;
      *is_over = true;
      if (IsFirstToSee(pid)) ReportDeath(rank, signal);
      for (const std::string& prefix : leftovers) {
        for (const std::string& path : MappedFiles(prefix)) unlink(path.c_str());
      }
    }
    return !*is_over;
  });
  return [is_over] { *is_over = true; };
}

void WatchNeighbour(Monitor& monitor, Job& job, Seconds longest_stop) {
  ending::NoteJob(job);
  const std::vector<int>& all = job.table().processes();
  const auto own = std::find(all.begin(), all.end(), job.roster().process) - all.begin();
  const int next = all[(own + 1) % all.size()];
  if (all.size() == 1) return;
  monitor.Add([&job] {
    if (!job.table().is_ending() || job.table().own().may_exit) return false;
    if (job.roster().process == 0) std::this_thread::sleep_for(ending::kCoordinatorStays);
    _exit(job.table().failure_status());
  });
  const auto is_gone = std::make_shared<bool>();
  monitor.Add([&monitor, &job, next, is_gone, is_watched = false]() mutable {
    StateTable::Row& neighbour = job.table()[next];
    if (!job.table().own().holds_life) HoldLife(job.table().own());
    if (*is_gone) monitor.SleepWith({});
    if (is_watched || !neighbour.holds_life) return !is_watched;
    is_watched = true;
    monitor.SleepWith([&job, &neighbour, next, is_gone](const timespec& until) {
      *is_gone = pthread_mutex_timedlock(&neighbour.life, &until) != ETIMEDOUT;
      if (*is_gone) OnExitOf(job, next);
    });
    return false;
  });
  // It counts looks, not time, as a batch system may suspend all ranks. A debugger's stop is 't'.
  EverySecond(monitor, [&job, next, is_gone, longest_stop, stopped = Seconds()]() mutable {
    const Process& neighbour = job.roster().processes[next];
    stopped =
        !*is_gone && StateOf(neighbour.pid).letter == 'T' ? stopped + kBetweenLooks : Seconds();
    if (stopped <= longest_stop) return;
    *is_gone = true;
    job.EndAfter({}, 1,
                 Join("jaxmpi: rank ", neighbour.rank, " has been stopped by a signal for ",
                      longest_stop.count(), " s, ending the job"));
  });
}

}  // namespace jaxmpi
