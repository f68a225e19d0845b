// Picks the faster of two ways to do the same thing, by timing both as they are used.
//
// Between cores that share a cache, two copies through the slots beat the kernel's single copy by a
// quarter; between cores that do not, they take up to 2.5 times as long. Virtual machines hide
// which is the case, and unbound ranks move, so no fixed rule will do.
#pragma once

#include <algorithm>
#include <cstdint>

namespace jaxmpi {

class Chooser {
 public:
  bool Pick() const {
    if (calls_ < kOpening) return calls_ % 2 == 0;
    return calls_ >= next_trial_ ? !best_ : best_;
  }

  void Record(bool way, float cost) {
    // Noise only adds time, so a cost falls at once but rises slowly.
    constexpr float kRise = 1.1F;
    float& known = cost_[static_cast<int>(way)];
    known = calls_ < 2 || calls_ == next_trial_ ? cost : std::min(cost, known * kRise);
    ++calls_;
    const bool ends_trial = calls_ == kOpening || calls_ == next_trial_ + kTrial;
    if (ends_trial || calls_ <= next_trial_) best_ = cost_[1] <= cost_[0];
    if (ends_trial) next_trial_ = calls_ + Pause();
  }

 private:
  // Early calls also pay for cold caches and fresh pages, so each way gets several.
  static constexpr std::uint64_t kOpening = 6;
  static constexpr std::uint64_t kTrial = 2;

  // Such that trying the slower way takes about half a percent of the time.
  std::uint64_t Pause() const {
    const auto [low, high] = std::minmax(cost_[0], cost_[1]);
    const float calls = low > 0 ? 200 * kTrial * (high / low - 1) : 0;
    return static_cast<std::uint64_t>(std::clamp(calls, 64.F, 1024.F));
  }

  std::uint64_t calls_ = 0;
  std::uint64_t next_trial_ = kOpening + 1;
  float cost_[2] = {};
  bool best_ = true;
};

}  // namespace jaxmpi
