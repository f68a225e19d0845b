// Gives each run that is under way in a group a channel: a set of slots that no other run is using.
//
// The calls in a channel are numbered, and the first member to reach one books it, and all that
// follow, for its run. The others look for their run's booking. Another run may take the channel
// over from any call that nobody has entered. So a script with one thread stays in channel zero,
// and within a run a call writes nothing that other members read. Only where members are so many
// that they use the tree do they keep a common count of the calls entered, which saves asking each
// of them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "xla_overlay/base/sizes.h"
#include "xla_overlay/shm/node.h"

namespace jaxmpi {

class Channels {
 public:
  static constexpr int kCount = 32;
  static constexpr int kNone = -1;

  static std::size_t SharedBytes(const Layout& layout);

  // All members on the node pass the same zeroed memory.
  Channels(const Layout& layout, const NodeTuning& tuning, std::byte* shared);

  // The channel of the activity's next call, which this thread has to itself until it leaves.
  int Enter(Activity& activity);
  // The same without waiting: kNone if the channel is not ready.
  int Try(MatchKey match_key) {
    Obstacle ignored;
    return Try(match_key, ignored);
  }
  // `met_all` says that every member has been seen in the call.
  void Leave(int channel, bool met_all) {
    const std::uint64_t state = own_.state[channel];
    if (met_all) reached_by_all_[channel].store(state / 2 - 1, std::memory_order_relaxed);
    own_.state[channel].store(state - kInside, std::memory_order_release);
  }

  std::uint64_t flags_polled() const { return flags_polled_; }

 private:
  // Where threads permute, a member can change between their runs this often before the slowest.
  static constexpr std::uint64_t kBookingsKept = 64;
  static constexpr std::uint64_t kInside = 1;

  struct Booking {
    std::atomic<MatchKey> match_key;
    std::atomic<std::uint64_t> calls_before;
    std::atomic<std::uint64_t> version;
    std::atomic<int> member;
  };
  struct Channel {
    std::atomic<std::uint64_t> booked;
    Booking bookings[kBookingsKept];
  };
  struct alignas(kPairOfLines) Board {
    std::atomic<std::uint64_t> version;  // Odd while a member writes.
    std::atomic<int> highest_channel;
    alignas(kPairOfLines) std::atomic<std::uint64_t> most_entered[kCount];
    alignas(kPairOfLines) Channel channels[kCount];
  };
  struct alignas(kPairOfLines) Progress {
    std::uint64_t entered(int channel) const { return state[channel] / 2; }
    // The call that a thread is inside does not count, as it may yet be given up.
    std::uint64_t passed(int channel) const {
      const std::uint64_t now = state[channel];
      return now / 2 - (now & kInside);
    }

    std::atomic<std::uint64_t> state[kCount];  // Twice the calls entered, plus kInside.
  };
  struct Place {
    int channel = kNone;
    std::uint64_t calls_before = 0;
    const Booking* booking = nullptr;
    const Booking* in_the_way = nullptr;  // Of calls that this member must make first.
  };

  struct Obstacle {
    int ahead = kNobody;    // It has made calls that this member must make first.
    int laggard = kNobody;  // It still needs the booking that would be overwritten.
  };

  int Try(MatchKey match_key, Obstacle& obstacle);
  Place Search(MatchKey match_key) const;
  int Follow(const Place& place, std::uint64_t version);
  int Book(MatchKey match_key, std::uint64_t version, Obstacle& obstacle);
  bool IsUnentered(int channel, std::uint64_t calls_before) const;
  int FindLaggard(int channel);
  bool Take(int channel, std::uint64_t calls_before);

  const Layout& layout_;
  const Patience& patience_;
  const bool counts_in_common_;
  Board& board_;
  Progress* const progress_;  // Of each member on the node.
  Progress& own_;
  std::atomic<std::uint64_t> reached_by_all_[kCount] = {};  // All have passed so many calls.
  std::atomic<std::uint64_t> flags_polled_{0};
};

}  // namespace jaxmpi
