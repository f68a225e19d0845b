// Gives each run that is under way in a group a lane: a set of slots that no other run is using.
//
// The calls in a lane are numbered, and the first member to reach one books it, and all that
// follow, for its run. The others look for their run's booking. Another run may take the lane over
// from any call that nobody has entered. So a script with one thread stays in lane zero, and within
// a run a call writes nothing that other members read. Only where members are so many that they use
// the tree do they keep a common count of the calls entered, which saves asking each of them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "xla_overlay/base/sizes.h"
#include "xla_overlay/shm/node.h"

namespace jaxmpi {

class Lanes {
 public:
  static constexpr int kCount = 32;
  static constexpr int kNone = -1;

  static std::size_t SharedBytes(const Layout& layout);

  // All members on the node pass the same zeroed memory.
  Lanes(const Layout& layout, const NodeTuning& tuning, std::byte* shared);

  // The lane of the activity's next call, which this thread has to itself until it leaves.
  int Enter(Activity& activity);
  // The same without waiting: kNone if the lane is not ready.
  int Try(Ticket ticket) {
    Obstacle ignored;
    return Try(ticket, ignored);
  }
  // `met_all` says that every member has been seen in the call.
  void Leave(int lane, bool met_all) {
    const std::uint64_t state = own_.state[lane];
    if (met_all) reached_by_all_[lane].store(state / 2 - 1, std::memory_order_relaxed);
    own_.state[lane].store(state - kInside, std::memory_order_release);
  }

  std::uint64_t flags_polled() const { return flags_polled_; }

 private:
  // Where threads permute, a member can change between their runs this often before the slowest.
  static constexpr std::uint64_t kBookingsKept = 64;
  static constexpr std::uint64_t kInside = 1;

  struct Booking {
    std::atomic<Ticket> ticket;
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
    alignas(kPairOfLines) std::atomic<std::uint64_t> most_entered[kCount];
    alignas(kPairOfLines) Lane lanes[kCount];
  };
  struct alignas(kPairOfLines) Progress {
    std::uint64_t entered(int lane) const { return state[lane] / 2; }
    // The call that a thread is inside does not count, as it may yet be given up.
    std::uint64_t passed(int lane) const {
      const std::uint64_t now = state[lane];
      return now / 2 - (now & kInside);
    }

    std::atomic<std::uint64_t> state[kCount];  // Twice the calls entered, plus kInside.
  };
  struct Place {
    int lane = kNone;
    std::uint64_t calls_before = 0;
    const Booking* booking = nullptr;
    const Booking* in_the_way = nullptr;  // Of calls that this member must make first.
  };

  struct Obstacle {
    int ahead = kNobody;    // It has made calls that this member must make first.
    int laggard = kNobody;  // It still needs the booking that would be overwritten.
  };

  int Try(Ticket ticket, Obstacle& obstacle);
  Place Search(Ticket ticket) const;
  int Follow(const Place& place, std::uint64_t version);
  int Book(Ticket ticket, std::uint64_t version, Obstacle& obstacle);
  bool IsUnentered(int lane, std::uint64_t calls_before) const;
  int FindLaggard(int lane);
  bool Take(int lane, std::uint64_t calls_before);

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
