#include "xla_overlay/monitor/watchdog.h"

#include <fcntl.h>
#include <semaphore.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/thread.h"

namespace jaxmpi {
namespace {

// A launcher that ends the job itself reports the dead rank's status, which is the better one.
constexpr Seconds kLauncherGrace{2};
constexpr Seconds kLauncherPolling{1};
// One Ctrl-C can arrive twice: from the terminal or the launcher, and from a wrapper.
constexpr Seconds kSameInterrupt{0.1};

// All that a handler needs is prepared, as it may not allocate.
struct Hook {
  struct sigaction previous;
  char line[96];
  std::size_t length;
};

Hook hooks[NSIG];
Job* watched_job = nullptr;
pid_t watched_pid = 0;
struct sigaction users_termination;
std::atomic<bool> preemption_polled{false};
sem_t interrupts;

bool InForkedChild() { return getpid() != watched_pid; }

void Install(Job& job, int number, void (*handler)(int, siginfo_t*, void*), const char* cause) {
  watched_job = &job;
  watched_pid = getpid();
  Hook& hook = hooks[number];
  const std::string line = Join("jaxmpi: rank ", job.roster().rank(), " ", cause, "\n");
  hook.length = line.copy(hook.line, sizeof hook.line);
  struct sigaction action {};
  struct sigaction previous {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(number, &action, &previous);
  if (previous.sa_sigaction != handler) hook.previous = previous;
}

// False if `action` is the default, which has no function to call.
bool Forward(const struct sigaction& action, int number, siginfo_t* info, void* context) {
  if (action.sa_handler == SIG_DFL) return false;
  if (action.sa_handler == SIG_IGN) return true;
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
  return true;
}

void Announce(int number) {
  if (InForkedChild() || !watched_job->arena().ClaimFailure(128 + number)) return;
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, hooks[number].line, hooks[number].length);
}

void Die(int number) {
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void OnCrash(int number, siginfo_t* info, void* context) {
  Announce(number);
  if (!Forward(hooks[number].previous, number, info, context)) Die(number);
}

void OnTermination(int number, siginfo_t* info, void* context) {
  const struct sigaction& notice = hooks[number].previous;
  if (notice.sa_handler != users_termination.sa_handler) Forward(notice, number, info, context);
  if (Forward(users_termination, number, info, context)) return;
  if (preemption_polled && !InForkedChild()) return;
  Announce(number);
  Die(number);
}

void OnInterrupt(int number, siginfo_t* info, void* context) {
  if (!InForkedChild()) {
    watched_job->NoteInterrupt();
    sem_post(&interrupts);
    // The script has nothing left to interrupt, and the other ranks may be saving.
    if (watched_job->script_ended()) return;
  }
  if (!Forward(hooks[number].previous, number, info, context)) Die(number);
}

int NextOnNode(const Roster& roster) {
  const int count = static_cast<int>(roster.processes.size());
  int next = roster.process;
  do {
    next = (next + 1) % count;
  } while (roster.processes[next].node != roster.processes[roster.process].node);
  return next;
}

// The file reads "pid (name) state ...", and refuses to be read once the process has been reaped.
bool IsAlive(int stat_file) {
  char text[128] = "";
  if (pread(stat_file, text, sizeof text - 3, 0) < 0) return errno != ESRCH;
  const char* name_end = std::strrchr(text, ')');
  return name_end == nullptr || name_end[2] != 'Z';
}

void HoldLife(Arena::ProcessRecord& record) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&record.life, &attributes);
  pthread_mutex_lock(&record.life);
  record.holds_life = true;
}

}  // namespace

void WatchLauncher(int pid, int rank) {
  const int file = open(Join("/proc/", pid, "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  StartThread([file, rank] {
    while (IsAlive(file)) std::this_thread::sleep_for(kLauncherPolling);
    PrintLine(Join("jaxmpi: rank ", rank, " ends, as its launcher is gone"));
    _exit(1);
  });
}

void WatchNeighbour(Job& job) {
  const Roster& roster = job.roster();
  const int next = NextOnNode(roster);
  if (next == roster.process) return;
  StartThread([&job, &roster, next] {
    HoldLife(job.arena().record(roster.process));
    Arena::ProcessRecord& neighbour = job.arena().record(next);
    while (!neighbour.holds_life) std::this_thread::sleep_for(Seconds(0.005));
    if (pthread_mutex_lock(&neighbour.life) == EOWNERDEAD && !neighbour.may_exit) {
      if (job.arena().ClaimFailure(1)) {
        PrintLine(Join("jaxmpi: rank ", roster.processes[next].rank,
                       " was killed (by SIGKILL, the out-of-memory killer or a direct exit)"));
      }
      std::this_thread::sleep_for(kLauncherGrace);
      job.End(1, "");
    }
    while (true) pause();  // This thread's end would look like the process's.
  });
}

void AllowExit(Job& job) { job.arena().record(job.roster().process).may_exit = true; }

void ReportCrashes(Job& job) {
  Install(job, SIGSEGV, OnCrash, "crashed with SIGSEGV");
  Install(job, SIGBUS, OnCrash, "crashed with SIGBUS");
  Install(job, SIGILL, OnCrash, "crashed with SIGILL");
  Install(job, SIGFPE, OnCrash, "crashed with SIGFPE");
  Install(job, SIGABRT, OnCrash, "crashed with SIGABRT");
}

void RememberTermination() {
  struct sigaction current {};
  sigaction(SIGTERM, nullptr, &current);
  if (current.sa_sigaction != OnTermination) users_termination = current;
}

void ShareTermination(Job& job) { Install(job, SIGTERM, OnTermination, "was ended by SIGTERM"); }

void PreemptionIsPolled() { preemption_polled = true; }

void CountInterrupts(Job& job) {
  if (InForkedChild()) return;
  struct sigaction current {};
  sigaction(SIGINT, nullptr, &current);
  if (current.sa_handler != SIG_IGN) Install(job, SIGINT, OnInterrupt, "");
}

void EndAtSecondInterrupt(Job& job) {
  watched_pid = getpid();
  sem_init(&interrupts, 0, 0);
  CountInterrupts(job);
  StartThread([&job] {
    while (sem_wait(&interrupts) != 0) {
    }
    std::this_thread::sleep_for(kSameInterrupt);
    while (sem_trywait(&interrupts) == 0) {
    }
    while (sem_wait(&interrupts) != 0) {
    }
    job.End(128 + SIGINT,
            Join("jaxmpi: rank ", job.roster().rank(), " was ended by a second SIGINT"));
  });
}

}  // namespace jaxmpi
