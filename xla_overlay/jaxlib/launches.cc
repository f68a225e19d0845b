#include "xla_overlay/jaxlib/launches.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "xla_overlay/base/error.h"
#include "xla_overlay/group/tuning.h"
#include "xla_overlay/jaxlib/provider.h"

namespace jaxmpi::attach {
namespace {

LaunchOriginals originals;
thread_local const void* last_asked_for_size = nullptr;
std::atomic<int> pool_threads{tuning::kLeastThreadsForRuns};
std::atomic<bool> has_several_launchers{false};

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, const Registration*> by_executable;
};

// XLA's threads outlive static objects.
Registry& TheRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

// It lives as long as the executable.
const Registration* RegistrationOf(const void* executable) {
  Registry& registry = TheRegistry();
  const std::lock_guard<std::mutex> lock(registry.mutex);
  const auto found = registry.by_executable.find(executable);
  return found == registry.by_executable.end() ? nullptr : found->second;
}

std::int64_t CodeSize(const void* self) {
  last_asked_for_size = self;
  return originals.code_size(self);
}

// The options are the caller's own copy for this launch.
xla::Result Execute(void* self, xla::Span<void> arguments, xla::ExecuteOptions* options,
                    void* devices) {
  static thread_local const bool is_main = syscall(SYS_gettid) == getpid();
  if (!is_main) has_several_launchers = true;
  if (const Registration* registration = RegistrationOf(self)) {
    Program& program = registration->program();
    options->launch_id = program.catalogue.Start(program);
    const Run run = program.catalogue.Find(options->launch_id);
    if (run.ticket.run == 1 && !registration->meeting().empty())
      provider::Meet(run, registration->meeting());
  }
  return originals.execute(self, arguments, options, devices);
}

void* LargerRunner() {
  static xla::Runner* const runner = [] {
    auto* const made = new xla::Runner;
    constexpr std::string_view kName = "XLAjaxmpi";
    originals.make_runner(made, originals.default_env(), xla::ViewOf(kName, originals.is_libcxx),
                          pool_threads, {});
    return made;
  }();
  return runner;
}

void RunTask(void* self, void* task) {
  originals.run_task(has_several_launchers ? LargerRunner() : self, task);
}

}  // namespace

void SetLaunchOriginals(const LaunchOriginals& found) { originals = found; }

void* LaunchWrapperFor(xla::SymbolIndex method) {
  switch (method) {
    case xla::kExecute: return reinterpret_cast<void*>(Execute);
    case xla::kCodeSize: return reinterpret_cast<void*>(CodeSize);
    case xla::kRunTask: return reinterpret_cast<void*>(RunTask);
    default: return nullptr;
  }
}

Registration::Registration(Program& program, const std::function<void()>& ask_code_size,
                           std::vector<int> meeting)
    : program_(program), meeting_(std::move(meeting)) {
  last_asked_for_size = nullptr;
  ask_code_size();
  executable_ = last_asked_for_size;
  if (executable_ == nullptr) Throw("cannot follow this jaxlib's programs. Upgrade jaxmpi.");
  const std::lock_guard<std::mutex> lock(TheRegistry().mutex);
  TheRegistry().by_executable[executable_] = this;
}

Registration::~Registration() {
  Registry& registry = TheRegistry();
  const std::lock_guard<std::mutex> lock(registry.mutex);
  const auto found = registry.by_executable.find(executable_);
  if (found != registry.by_executable.end() && found->second == this) {
    registry.by_executable.erase(found);
  }
}

void SetLeastThreads(int threads) { pool_threads = std::max<int>(pool_threads, threads); }
bool UsesLargerPool() { return has_several_launchers; }

}  // namespace jaxmpi::attach
