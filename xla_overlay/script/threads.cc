#include "xla_overlay/script/threads.h"

#include <mutex>
#include <unordered_set>

namespace jaxmpi {
namespace {

struct Names {
  std::mutex mutex;
  std::unordered_multiset<std::uint64_t> existing;
};

// XLA's threads outlive static objects.
Names& TheNames() {
  static auto* const names = new Names;
  return *names;
}

}  // namespace

ScriptThread::ScriptThread(std::uint64_t name) : name_(name) {
  const std::lock_guard<std::mutex> lock(TheNames().mutex);
  TheNames().existing.insert(name);
}

ScriptThread::~ScriptThread() {
  Names& names = TheNames();
  const std::lock_guard<std::mutex> lock(names.mutex);
  names.existing.erase(names.existing.find(name_));
}

bool ScriptThread::Exists(std::uint64_t name) {
  const std::lock_guard<std::mutex> lock(TheNames().mutex);
  return TheNames().existing.count(name) != 0;
}

}  // namespace jaxmpi
