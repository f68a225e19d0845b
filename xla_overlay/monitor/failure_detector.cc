#include "xla_overlay/monitor/failure_detector.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

// A launcher that ends the job itself reports the dead rank's status, which is the better one.
constexpr Seconds kLauncherGrace{2};
constexpr Seconds kBetweenLooksAtLauncher{1};
// The coordinator's process goes last, or JAX would abort the others with an error of its own.
constexpr Seconds kCoordinatorStays{0.5};

std::atomic<const StateTable*> table_of_job{nullptr};

// The file reads "pid (name) state ...", and refuses to be read once the process has been reaped.
bool IsAlive(int stat_file) {
  char text[128] = "";
  if (pread(stat_file, text, sizeof text - 3, 0) < 0) return errno != ESRCH;
  const char* name_end = std::strrchr(text, ')');
  return name_end == nullptr || name_end[2] != 'Z';
}

void HoldLife(StateTable::Row& row) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&row.life, &attributes);
  pthread_mutex_lock(&row.life);
  row.holds_life = true;
}

void ReportDeath(Job& job, int process) {
  if (job.table().ClaimFailure(1)) {
    PrintLine(Join("jaxmpi: rank ", job.roster().processes[process].rank,
                   " was killed (by SIGKILL, the out-of-memory killer or a direct exit)"));
  }
  job.EndAfter(kLauncherGrace, 1, "");
}

}  // namespace

void WatchLauncher(Monitor& monitor, int pid, int rank) {
  const int file = open(Join("/proc/", pid, "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  monitor.Add([file, rank, due = Now()]() mutable {
    if (Now() < due) return false;
    due = Now() + kBetweenLooksAtLauncher;
    if (IsAlive(file)) return false;
    PrintLine(Join("jaxmpi: rank ", rank, " ends, as its launcher is gone"));
    _exit(1);
  });
}

void WatchNeighbour(Monitor& monitor, Job& job) {
  table_of_job = &job.table();
  const std::vector<int>& all = job.table().processes();
  const auto own = std::find(all.begin(), all.end(), job.roster().process) - all.begin();
  const int next = all[(own + 1) % all.size()];
  if (all.size() == 1) return;
  monitor.Add(
      [&monitor, &job, next, is_watched = false, is_gone = std::make_shared<bool>()]() mutable {
        StateTable::Row& neighbour = job.table()[next];
        if (!job.table().own().holds_life) HoldLife(job.table().own());
        if (*is_gone) monitor.SleepWith({});
        if (is_watched || !neighbour.holds_life) return !is_watched;
        is_watched = true;
        monitor.SleepWith([&job, &neighbour, next, is_gone](const timespec& until) {
          *is_gone = pthread_mutex_timedlock(&neighbour.life, &until) != ETIMEDOUT;
          if (*is_gone && !neighbour.may_exit) ReportDeath(job, next);
        });
        return false;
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
