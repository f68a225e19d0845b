// Picks the faster of two ways to do the same thing, by timing both as they are used.
//
// Between cores that share a cache, two copies through the ring beat the kernel's single copy by a
// quarter; between cores that do not, they take up to 2.5 times as long. Virtual machines hide
// which is the case, and unbound ranks move, so no fixed rule will do.
#pragma once

#include <algorithm>
#include <cstdint>

namespace jaxmpi {

class Chooser {
 public:
  bool Pick() {
    if (calls_ >= 2 * kTrials && (calls_ % kPeriod == 0 || !InTrial())) {
      best_ = cost_[1] <= cost_[0];
    }
    if (calls_ < 2 * kTrials) return calls_ < kTrials;
    return InTrial() ? !best_ : best_;
  }

  void Record(bool way, float cost) {
    // Noise only adds time, so a cost falls at once but rises slowly.
    constexpr float kRise = 1.1F;
    const bool starts_trial = InTrial() && calls_ % kTrials == 0;
    float& known = cost_[static_cast<int>(way)];
    known = starts_trial ? cost : std::min(cost, known * kRise);
    ++calls_;
  }

 private:
  static constexpr std::uint64_t kTrials = 2;  // The first also pays for cold caches.
  static constexpr std::uint64_t kPeriod = 128;

  bool InTrial() const { return calls_ < 2 * kTrials || calls_ % kPeriod < kTrials; }

  std::uint64_t calls_ = 0;
  float cost_[2] = {};
  bool best_ = true;
};

}  // namespace jaxmpi
