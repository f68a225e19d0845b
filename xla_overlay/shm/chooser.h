// Picks the faster of two ways to do the same thing, by timing both as they are used.
//
// Between cores that share a cache, two copies through the slots beat the kernel's single copy by a
// quarter; between cores that do not, they take up to 2.5 times as long. Virtual machines hide
// which is the case, and unbound ranks move, so no fixed rule will do.
//
// Trials come at fixed calls. So members that each choose for themselves try the same way at once.
// The two copies (false) are timed in every call, as they lose most when a rank has moved.
#pragma once

#include <algorithm>
#include <cstdint>

namespace jaxmpi {

class Chooser {
 public:
  bool Pick() const { return InTrial() ? calls_ % kTrial < kTrial / 2 : best_; }

  void Record(float cost) {
    if (InTrial() || !best_) {
      // Noise only adds time, so a cost falls at once but rises slowly.
      constexpr float kRise = 1.2F;
      float& known = cost_[static_cast<int>(Pick())];
      known = known == 0 ? cost : std::min(cost, known * kRise);
      best_ = cost_[1] <= cost_[0];
    }
    ++calls_;
  }

 private:
  static constexpr std::uint64_t kTrial = 4;  // Each way twice, as the first warms its caches.
  static constexpr std::uint64_t kOpening = 2 * kTrial;  // Early calls also pay for fresh pages.
  static constexpr std::uint64_t kFirstPause = 64, kPause = 256;

  bool InTrial() const {
    return calls_ < kOpening || calls_ % (calls_ < kPause ? kFirstPause : kPause) < kTrial;
  }

  std::uint64_t calls_ = 0;
  float cost_[2] = {};
  bool best_ = true;
};

}  // namespace jaxmpi
