#include "xla_overlay/jaxlib/pools.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace jaxmpi::attach {
namespace {

PoolOriginals originals;
std::atomic<int> own_threads{0}, extra_threads{0};
std::atomic<bool (*)()> in_script{nullptr};
std::atomic<bool> uses_larger_pool{false};
std::atomic<void*> running_pool{nullptr};

xla::Runner* LargerRunner() {
  static xla::Runner* const runner = [] {
    auto* const made = new xla::Runner;
    originals.make_runner(made, originals.default_env(), xla::ViewOf("jaxmpi", originals.is_libcxx),
                          own_threads + extra_threads, {});
    return made;
  }();
  return runner;
}

void RunTask(void* self, void* task) {
  NoteCaller();
  if (uses_larger_pool) return originals.run_task(LargerRunner(), task);
  running_pool.store(originals.as_eigen_pool(static_cast<xla::Runner*>(self)->pool),
                     std::memory_order_relaxed);
  originals.run_task(self, task);
}

bool MustMove(const void* pool) {
  if (xla::IsComputingPool(pool)) return uses_larger_pool;
  // The compiler uses the pool that runs programs.
  const auto* running = static_cast<void**>(running_pool.load(std::memory_order_relaxed));
  if (pool != running && (running == nullptr || pool != running + 1)) return false;
  NoteCaller();
  return uses_larger_pool;
}

// XLA still cuts its work into as many parts as its own pool has threads.
void Schedule(void* self, void* task, int first_thread, int end_thread) {
  if (!MustMove(self)) return originals.schedule(self, task, first_thread, end_thread);
  void* const larger = xla::PoolInside(originals.as_eigen_pool(LargerRunner()->pool), self);
  originals.schedule(larger, task, 0, extra_threads);
}

}  // namespace

void SetPoolOriginals(const PoolOriginals& found) { originals = found; }

void* PoolWrapperFor(xla::SymbolIndex method) {
  return method == xla::kRunTask ? reinterpret_cast<void*>(RunTask)
                                 : reinterpret_cast<void*>(Schedule);
}

void NoteCaller() {
  static thread_local bool is_known = false;
  const auto asks = in_script.load();
  if (is_known || asks == nullptr) return;
  is_known = true;
  if (syscall(SYS_gettid) != getpid() && asks()) uses_larger_pool = true;
}

void AllowLargerPool(int threads, int extra, bool (*is_in_script)()) {
  own_threads = threads;
  extra_threads = extra;
  in_script = is_in_script;
}

bool UsesLargerPool() { return uses_larger_pool; }

}  // namespace jaxmpi::attach
