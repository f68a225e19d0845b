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

struct Totals {
  void operator+=(const Totals& more) {
    calls += more.calls;
    bytes += more.bytes;
    steps += more.steps;
    flags += more.flags;
  }

  std::uint64_t calls = 0, bytes = 0, steps = 0, flags = 0;
};

struct Traffic {
  Totals totals() const { return {calls.value(), bytes.value(), steps.value(), flags.value()}; }

  void EndCall(const Totals& before, bool counts) {
    if (counts) return calls += static_cast<std::uint64_t>(bytes.value() != before.bytes);
    bytes += before.bytes - bytes.value();
    steps += before.steps - steps.value();
    flags += before.flags - flags.value();
  }

  Counter calls;
  Counter bytes;  // Given to other devices, plus taken from them.
  Counter steps;  // Rounds of waiting for other devices.
  Counter flags;  // Other devices' flags in shared memory that it has polled.
};

}  // namespace jaxmpi
