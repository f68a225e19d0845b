#include "xla_overlay/monitor/signals.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

// One Ctrl-C can arrive twice: from the terminal or the launcher, and from a wrapper.
constexpr Seconds kSameInterrupt{0.1};
constexpr Seconds kPythonAnswersSigterm{4};

// All that a handler needs is prepared, as it may not allocate.
struct Hook {
  struct sigaction previous;
  char line[96];
  std::size_t length;
  bool may_recover;
};

Hook hooks[NSIG];
Job* watched_job = nullptr;
pid_t watched_pid = 0;
struct sigaction users_termination;
std::atomic<bool> preemption_polled{false}, is_terminated{false};
std::atomic<Seconds> first_interrupt{};
std::atomic<bool> is_interrupted_again{false};

bool InForkedChild() { return getpid() != watched_pid; }

// The crash handlers of MPI libraries and of Python's faulthandler only print.
bool MayRecover(const struct sigaction& action) {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(action.sa_handler), &found);
  const std::string path = found.dli_fname != nullptr ? found.dli_fname : "";
  const std::string name = path.substr(path.rfind('/') + 1);
  const std::array printers = {"libopen-pal", "libucs",    "libmpi", "libfabric",
                               "libpsm",      "libpython", "python"};
  return std::none_of(printers.begin(), printers.end(),
                      [&](const char* each) { return name.rfind(each, 0) == 0; });
}

void Install(Job& job, int number, void (*handler)(int, siginfo_t*, void*),
             const std::string& cause) {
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
  if (InForkedChild() || !watched_job->table().ClaimFailure(128 + number)) return;
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, hooks[number].line, hooks[number].length);
}

void Die(int number) {
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(number);
}

void OnFatalSignal(int number, siginfo_t*, void*) {
  Announce(number);
  Die(number);
}

// The earlier handler may recover, as a JVM's does. One that gives up restores the default.
void OnCrash(int number, siginfo_t* info, void* context) {
  if (!hooks[number].may_recover) Announce(number);
  struct sigaction after {};
  const bool is_handled = Forward(hooks[number].previous, number, info, context);
  if (is_handled && sigaction(number, nullptr, &after) == 0 && after.sa_handler != SIG_DFL) return;
  Announce(number);
  Die(number);
}

void OnTermination(int number, siginfo_t* info, void* context) {
  const struct sigaction& notice = hooks[number].previous;
  if (notice.sa_handler != users_termination.sa_handler) Forward(notice, number, info, context);
  if (Forward(users_termination, number, info, context)) return;
  if (InForkedChild()) return Die(number);
  is_terminated = true;
  if (!preemption_polled && watched_job->table().failure_status() != 0) Die(number);
}

void OnInterrupt(int number, siginfo_t* info, void* context) {
  if (!InForkedChild()) {
    watched_job->NoteInterrupt();
    if (Seconds first{}; !first_interrupt.compare_exchange_strong(first, Now()))
      is_interrupted_again = is_interrupted_again || Now() - first > kSameInterrupt;
    // The script has nothing left to interrupt, and the other ranks may be saving.
    if (watched_job->table().own().script_ended) return;
  }
  if (!Forward(hooks[number].previous, number, info, context)) Die(number);
}

}  // namespace

void ReportCrashes(Job& job) {
  Install(job, SIGSEGV, OnCrash, "crashed with SIGSEGV");
  Install(job, SIGBUS, OnCrash, "crashed with SIGBUS");
  Install(job, SIGILL, OnCrash, "crashed with SIGILL");
  Install(job, SIGFPE, OnCrash, "crashed with SIGFPE");
  Install(job, SIGABRT, OnCrash, "crashed with SIGABRT");
  // abort() goes on whatever a handler does.
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE})
    hooks[number].may_recover = MayRecover(hooks[number].previous);

  const std::pair<int, const char*> fatal[] = {
      {SIGHUP, "HUP"},   {SIGQUIT, "QUIT"}, {SIGUSR1, "USR1"}, {SIGUSR2, "USR2"},
      {SIGALRM, "ALRM"}, {SIGXCPU, "XCPU"}, {SIGPIPE, "PIPE"}, {SIGSYS, "SYS"},
      {SIGTRAP, "TRAP"}, {SIGPWR, "PWR"},   {SIGPROF, "PROF"}, {SIGVTALRM, "VTALRM"}};
  for (const auto& [number, name] : fatal) {
    struct sigaction current {};
    sigaction(number, nullptr, &current);
    if (current.sa_handler == SIG_DFL)
      Install(job, number, OnFatalSignal, Join("was ended by SIG", name));
  }
}

void RememberTermination() {
  struct sigaction current {};
  sigaction(SIGTERM, nullptr, &current);
  if (current.sa_sigaction != OnTermination) users_termination = current;
}

void ShareTermination(Monitor& monitor, Job& job) {
  Install(job, SIGTERM, OnTermination, "was ended by SIGTERM");
  static const Job* is_checked_for = nullptr;  // A script may connect many times.
  if (std::exchange(is_checked_for, &job) == &job) return;
  monitor.Add([&job, asked = Seconds(), deadline = Seconds()]() mutable {
    if (!is_terminated || preemption_polled) return false;
    const int process = job.roster().process;
    const bool is_new = asked == Seconds();
    const auto seconds = job.table().AnswerSince(process, Topic::kSigterm, asked);
    if (is_new || seconds) {
      asked = Now();
      deadline = asked + (is_new ? kPythonAnswersSigterm : Seconds(std::stoi(*seconds)));
      job.table().Ask(process, Topic::kSigterm);
      job.status().Ring();
    }
    if (Now() >= deadline) OnFatalSignal(SIGTERM, nullptr, nullptr);
    return false;
  });
}

void PreemptionIsPolled() { preemption_polled = true; }

void CountInterrupts(Job& job) {
  if (InForkedChild()) return;
  struct sigaction current {};
  sigaction(SIGINT, nullptr, &current);
  if (current.sa_handler != SIG_IGN) Install(job, SIGINT, OnInterrupt, "");
}

void EndAtSecondInterrupt(Monitor& monitor, Job& job) {
  watched_pid = getpid();
  CountInterrupts(job);
  monitor.Add([&job] {
    if (!is_interrupted_again.exchange(false)) return false;
    job.EndAfter({}, 128 + SIGINT,
                 Join("jaxmpi: rank ", job.roster().rank(), " was ended by a second SIGINT"));
    return false;
  });
}

}  // namespace jaxmpi
