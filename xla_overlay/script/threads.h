// Gives the script's threads names that are the same on every rank.
//
// A thread is named after the line that started it, and after how many that line had started
// before. Each task of a thread pool counts as a thread, as any worker may take it.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "xla_overlay/script/stack.h"

namespace jaxmpi {

class ScriptThread {
 public:
  static constexpr std::uint64_t kMain = 1;

  // From now until its end, a thread of this name is said to exist.
  explicit ScriptThread(std::uint64_t name);
  ~ScriptThread();
  ScriptThread(const ScriptThread&) = delete;
  ScriptThread& operator=(const ScriptThread&) = delete;

  static bool Exists(std::uint64_t name);

  std::uint64_t name() const { return name_; }
  // How often the thread has done this, with this time. Only the thread itself may ask.
  std::uint32_t Count(std::uint64_t what) { return ++counts_[what]; }

 private:
  const std::uint64_t name_;
  std::unordered_map<std::uint64_t, std::uint32_t> counts_;
};

}  // namespace jaxmpi
