#include "xla_overlay/monitor/ending.h"

#include <unistd.h>

#include <atomic>
#include <future>
#include <memory>
#include <mutex>
#include <set>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/thread.h"
#include "xla_overlay/monitor/failure_tree.h"
#include "xla_overlay/monitor/job.h"

namespace jaxmpi::ending {
namespace {

constexpr Seconds kLauncherAnswers{6};

std::atomic<Job*> own_job{nullptr};
std::atomic<FailureTree*> own_tree{nullptr};
std::atomic<const std::function<void(int)>*> own_launcher{nullptr};
std::atomic<bool> is_launcher_first{false}, is_claimed{false};

void AskThroughPython(int status) {
  const auto* const ask = own_launcher.load();
  if (ask == nullptr) return;
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> answer = done->get_future();
  StartThread("jaxmpi abort", [ask, status, done] {
    (*ask)(status);
    done->set_value();
  }).detach();
  answer.wait_for(kLauncherAnswers);
}

}  // namespace

void NoteJob(Job& job) { own_job = &job; }
void NoteTree(FailureTree& tree) { own_tree = &tree; }
void NoteLauncher(std::function<void(int)> ask, bool before_mpi) {
  is_launcher_first = before_mpi;
  own_launcher = new std::function<void(int)>(std::move(ask));
}

FailureTree* Tree() { return own_tree; }
bool IsInCharge() { return own_launcher != nullptr; }

std::string NameOf(const std::vector<int>& processes) {
  const Job* const job = own_job;
  std::set<int> ranks;
  for (const int process : processes) {
    const bool is_known = job && static_cast<std::size_t>(process) < job->roster().processes.size();
    ranks.insert(is_known ? job->roster().processes[process].rank : process);
  }
  return ListRanks(ranks);
}

bool Claim(int status) {
  Job* const job = own_job;
  return job != nullptr ? job->table().ClaimFailure(status) : !is_claimed.exchange(true);
}

void AskLauncher(int status) {
  Job* const job = own_job;
  if (job == nullptr || is_launcher_first) AskThroughPython(status);
  if (job != nullptr) job->Abort(status);
}

void End(int status, const std::string& cause) {
  if (Job* const job = own_job) job->End(status, cause);
  if (Claim(status)) PrintLine(cause);
  static std::mutex only_one;  // Another thread that fails waits here for the exit.
  only_one.lock();
  if (FailureTree* const tree = Tree(); tree == nullptr || !tree->EndAll(status))
    AskLauncher(status);
  _exit(status);
}

}  // namespace jaxmpi::ending
