// What a member has moved over one transport.
#pragma once

#include <atomic>
#include <cstdint>

namespace jaxmpi {

// Has one writer and any readers, so it needs no locked instruction.
class Counter {
 public:
  void operator+=(std::uint64_t amount) {
    value_.store(value() + amount, std::memory_order_relaxed);
  }
  std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

struct Traffic {
  Counter calls;
  Counter bytes;  // Given to other devices, plus taken from them.
  Counter steps;  // Rounds of waiting for other devices.
};

}  // namespace jaxmpi
