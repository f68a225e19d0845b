#include "xla_overlay/jaxlib/pools.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <string_view>

#include "xla_overlay/group/tuning.h"

namespace jaxmpi::attach {
namespace {

PoolOriginals originals;
std::atomic<int> own_threads{0};
std::atomic<bool> has_other_launcher{false};
std::atomic<int> launchers_of_collectives{0};

xla::Runner* LargerRunner() {
  static xla::Runner* const runner = [] {
    auto* const made = new xla::Runner;
    originals.make_runner(made, originals.default_env(), xla::ViewOf("jaxmpi", originals.is_libcxx),
                          own_threads + tuning::kExtraThreadsForRuns, {});
    return made;
  }();
  return runner;
}

void RunTask(void* self, void* task) {
  originals.run_task(has_other_launcher ? LargerRunner() : self, task);
}

// XLA still cuts its work into as many parts as its own pool has threads.
void Schedule(void* self, void* task, int first_thread, int end_thread) {
  if (launchers_of_collectives < 2 || !xla::IsComputingPool(self)) {
    return originals.schedule(self, task, first_thread, end_thread);
  }
  void* const larger = xla::PoolInside(originals.as_eigen_pool(LargerRunner()->pool), self);
  originals.schedule(larger, task, 0, tuning::kExtraThreadsForRuns);
}

}  // namespace

void SetPoolOriginals(const PoolOriginals& found) { originals = found; }

void* PoolWrapperFor(xla::SymbolIndex method) {
  return method == xla::kRunTask ? reinterpret_cast<void*>(RunTask)
                                 : reinterpret_cast<void*>(Schedule);
}

void NoteLaunch(bool has_collectives) {
  static thread_local const bool is_main = syscall(SYS_gettid) == getpid();
  static thread_local bool is_counted = false;
  if (!is_main) has_other_launcher = true;
  if (!has_collectives || is_counted) return;
  is_counted = true;
  ++launchers_of_collectives;
}

void SetOwnThreads(int threads) { own_threads = threads; }
bool UsesLargerPool() { return has_other_launcher; }

}  // namespace jaxmpi::attach
