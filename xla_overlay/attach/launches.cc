#include "xla_overlay/attach/launches.h"

#include <mutex>
#include <unordered_map>

#include "xla_overlay/attach/provider.h"
#include "xla_overlay/base/error.h"

namespace jaxmpi::attach {
namespace {

xla::Execute original_execute = nullptr;
xla::CodeSize original_code_size = nullptr;
thread_local const void* last_asked_for_size = nullptr;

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
  return original_code_size(self);
}

// The options are the caller's own copy for this launch.
xla::Result Execute(void* self, xla::Span<void> arguments, xla::ExecuteOptions* options,
                    void* devices) {
  if (const Registration* registration = RegistrationOf(self)) {
    const Program* const program = registration->program();
    options->launch_id = program ? provider::Start(*program) : Runs::kNoLaunch;
  }
  return original_execute(self, arguments, options, devices);
}

}  // namespace

void SetLaunchOriginals(xla::Execute execute, xla::CodeSize code_size) {
  original_execute = execute;
  original_code_size = code_size;
}

void* LaunchWrapperFor(xla::SymbolIndex method) {
  return method == xla::kExecute ? reinterpret_cast<void*>(Execute)
                                 : reinterpret_cast<void*>(CodeSize);
}

Registration::Registration(const Program* program, const std::function<void()>& ask_code_size)
    : program_(program) {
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

}  // namespace jaxmpi::attach
