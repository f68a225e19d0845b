// Gives each run that is under way in a group a lane: a set of slots that no other run is using.
//
// The calls in a lane are numbered, and the first member to reach one books it, and all that
// follow, for its run. The others look for their run's booking. Another run may take the lane over
// from any call that nobody has entered. So a script with one thread stays in lane zero, and within
// a run a call writes nothing that other members read.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "xla_overlay/base/sizes.h"
#include "xla_overlay/base/wait.h"

namespace jaxmpi {

class Lanes {
 public:
  static constexpr int kCount = 32;

  static std::size_t SharedBytes(const Layout& layout);

  // All members on the node pass the same zeroed memory.
  Lanes(const Layout& layout, const Patience& patience, std::byte* shared);

  // The lane of the activity's next call, which this thread has to itself until it leaves.
  int Enter(Activity& activity);
  void Leave(int lane) { busy_[lane].store(false, std::memory_order_release); }

 private:
  // A member is at most four calls ahead of another, as it has four slots.
  static constexpr std::uint64_t kBookingsKept = 8;
  static constexpr int kNone = -1;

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
  struct alignas(kCacheLine) Board {
    std::atomic<std::uint64_t> version;  // Odd while a member writes.
    std::atomic<int> highest_lane;
    Lane lanes[kCount];
  };
  struct alignas(kCacheLine) Progress {
    std::atomic<std::uint64_t> entered[kCount];
  };
  struct Place {
    int lane = kNone;
    std::uint64_t calls_before = 0;
    const Booking* booking = nullptr;
    const Booking* in_the_way = nullptr;  // Of calls that this member must make first.
    bool undecided = false;
  };

  int Try(Activity& activity, Seconds waited);
  Place Search(const Run& run, Seconds waited) const;
  int Follow(const Place& place, std::uint64_t version);
  int Book(const Ticket& ticket, std::uint64_t version);
  bool IsLevel(int lane) const;
  bool Take(int lane) { return !busy_[lane].exchange(true, std::memory_order_acquire); }

  const Layout& layout_;
  const Patience& patience_;
  Board& board_;
  Progress* const progress_;  // Of each member on the node.
  Progress& own_;
  std::array<std::atomic<bool>, kCount> busy_{};
};

}  // namespace jaxmpi
