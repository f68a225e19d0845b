// Gives each run that is under way in a group a lane: a set of slots that no other run is using.
//
// The calls in a lane are numbered, and the first member to reach one books it, and all that
// follow, for its run. The others look for their run's booking. Another run may take the lane over
// from any call that nobody has entered. So a script with one thread stays in lane zero, and within
// a run a call writes nothing that other members read.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "xla_overlay/base/sizes.h"
#include "xla_overlay/base/wait.h"

namespace jaxmpi {

class Lanes {
 public:
  static constexpr int kCount = 32;
  static constexpr int kNone = -1;

  static std::size_t SharedBytes(const Layout& layout);

  // All members on the node pass the same zeroed memory.
  Lanes(const Layout& layout, const Patience& patience, std::byte* shared);

  // The lane of the activity's next call, which this thread has to itself until it leaves.
  int Enter(Activity& activity);
  // The same without waiting: kNone if the lane is not ready.
  int Try(const Run& run, Seconds waited = {}, Activity::Missed* missed = nullptr);
  void Leave(int lane) {
    own_.state[lane].store(own_.state[lane] - kInside, std::memory_order_release);
  }

 private:
  // A member is at most four calls ahead of another, as it has four slots.
  static constexpr std::uint64_t kBookingsKept = 8;
  static constexpr std::uint64_t kInside = 1;

  struct Booking {
    Ticket ticket() const { return {digest, alias, run}; }

    std::atomic<std::uint64_t> digest, alias, run;
    std::atomic<std::uint64_t> calls_before;
    std::atomic<std::uint64_t> version;
    std::atomic<int> member;
  };
  struct Lane {
    std::atomic<std::uint64_t> booked;
    Booking bookings[kBookingsKept];
  };
  struct alignas(kPairOfLines) Board {
    std::atomic<std::uint64_t> version;  // Odd while a member writes.
    std::atomic<int> highest_lane;
    Lane lanes[kCount];
  };
  struct alignas(kPairOfLines) Progress {
    std::uint64_t entered(int lane) const { return state[lane] / 2; }

    std::atomic<std::uint64_t> state[kCount];  // Twice the calls entered, plus kInside.
  };
  struct Place {
    int lane = kNone;
    std::uint64_t calls_before = 0;
    const Booking* booking = nullptr;
    const Booking* in_the_way = nullptr;  // Of calls that this member must make first.
    bool undecided = false;
  };

  Place Search(const Run& run, Seconds waited) const;
  int Follow(const Place& place, std::uint64_t version);
  int Book(const Ticket& ticket, std::uint64_t version);
  bool IsUnentered(int lane, std::uint64_t calls_before) const;
  bool Take(int lane, std::uint64_t calls_before) {
    std::uint64_t outside = 2 * calls_before;
    return own_.state[lane].compare_exchange_strong(outside, outside + 2 + kInside);
  }

  const Layout& layout_;
  const Patience& patience_;
  Board& board_;
  Progress* const progress_;  // Of each member on the node.
  Progress& own_;
};

}  // namespace jaxmpi
