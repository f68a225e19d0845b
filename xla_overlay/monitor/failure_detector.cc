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
#include "xla_overlay/monitor/proc.h"

namespace jaxmpi {
namespace {

// A launcher that ends the job itself reports the dead rank's status, which is the better one.
constexpr Seconds kLauncherGrace{2};
constexpr Seconds kBetweenLooks{1};  // At /proc.
// The coordinator's process goes last, or JAX would abort the others with an error of its own.
constexpr Seconds kCoordinatorStays{0.5};

std::atomic<const StateTable*> table_of_job{nullptr};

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
  const StateTable* table = table_of_job;
  return bind(claim, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
         (table == nullptr || table->ClaimFailure(1));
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
  table_of_job = &job.table();
  const std::vector<int>& all = job.table().processes();
  const auto own = std::find(all.begin(), all.end(), job.roster().process) - all.begin();
  const int next = all[(own + 1) % all.size()];
  if (all.size() == 1) return;
  monitor.Add([&job] {
    if (!job.table().is_ending() || job.table().own().may_exit) return false;
    if (job.roster().process == 0) std::this_thread::sleep_for(kCoordinatorStays);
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

FailureTree::FailureTree(Monitor& monitor, int process, const std::map<int, int>& links)
    : process_(process), links_(links) {
  monitor.Add([this, open = links]() mutable {
    for (auto link = open.begin(); link != open.end() && !has_left_;) {
      unsigned char status = 0;
      const ssize_t count = recv(link->second, &status, 1, MSG_DONTWAIT);
      const bool is_quiet = count < 0 && errno == EAGAIN;
      if (!is_quiet && count <= 0) Follow(link->first, std::nullopt);
      if (status != 0) Follow(link->first, status);
      link = is_quiet ? std::next(link) : open.erase(link);
    }
    return false;
  });
}

void FailureTree::Leave(int status) {
  has_left_ = true;
  const unsigned char byte = status % 256 != 0 ? status : static_cast<int>(status != 0);
  for (const auto& [neighbour, link] : links_) send(link, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void FailureTree::Follow(int neighbour, std::optional<int> status) {
  const StateTable* table = table_of_job;
  const bool is_news = table == nullptr || table->ClaimFailure(status.value_or(1));
  const bool is_witness = neighbour > process_ || process_ == 1;
  if (!status && is_news && is_witness)
    PrintLine(Join("jaxmpi: process ", neighbour, " was killed or has crashed, ending the job"));
  Leave(status.value_or(1));
  if (process_ == 0) std::this_thread::sleep_for(kCoordinatorStays);
  _exit(status.value_or(1));
}

}  // namespace jaxmpi
