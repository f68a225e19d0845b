#include "xla_overlay/attach/pools.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace jaxmpi::attach {
namespace {

PoolOriginals pool_originals;
std::atomic<int> own_threads{0}, extra_threads{0};
std::atomic<bool (*)()> in_script{nullptr};
std::atomic<bool> uses_larger_pool{false};

void** LargerPool() {
  static void** const pool = [] {
    auto* const made = new xla::ThreadPool;
    pool_originals.make_pool(made, pool_originals.default_env(), {},
                             {"jaxmpi", pool_originals.release}, own_threads + extra_threads);
    return pool_originals.as_eigen_pool(made);
  }();
  return pool;
}

bool MustMove(const void* pool) {
  const xla::String& name = static_cast<const xla::EigenPool*>(pool)->name;
  if (name.Is(xla::kComputingPool, pool_originals.release)) return uses_larger_pool;
  if (!name.Is(xla::kRunningPool, pool_originals.release) &&
      !name.Is(xla::kOlderRunningPool, pool_originals.release))
    return false;
  NoteCaller();
  return uses_larger_pool;
}

// XLA still cuts its work into as many parts as its own pool has threads.
void Schedule(void* self, void* task, int first_thread, int end_thread) {
  if (!MustMove(self)) return pool_originals.schedule(self, task, first_thread, end_thread);
  pool_originals.schedule(xla::PoolInside(LargerPool(), self), task, 0, extra_threads);
}

}  // namespace

void SetPoolOriginals(const PoolOriginals& found) { pool_originals = found; }

void* PoolWrapper() { return reinterpret_cast<void*>(Schedule); }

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
