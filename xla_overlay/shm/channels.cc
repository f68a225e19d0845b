#include "xla_overlay/shm/channels.h"

#include <algorithm>
#include <thread>

namespace jaxmpi {

std::size_t Channels::SharedBytes(const Layout& layout) {
  return sizeof(Board) + layout.local.size() * sizeof(Progress);
}

Channels::Channels(const Layout& layout, const NodeTuning& tuning, std::byte* shared)
    : layout_(layout),
      patience_(tuning.patience),
      counts_in_common_(tuning.UsesTree(layout.local.size())),
      board_(*reinterpret_cast<Board*>(shared + layout.local.size() * sizeof(Progress))),
      progress_(reinterpret_cast<Progress*>(shared)),
      own_(progress_[layout.LocalIndex(layout.me)]) {}

int Channels::Enter(Activity& activity) {
  const Stopwatch stopwatch(activity.waiting);
  for (int spin = 0; spin < patience_.spins; ++spin) {
    if (const int channel = Try(activity.match_key); channel != kNone) return channel;
    Pause();
  }
  Wait wait(activity, patience_.polling);
  while (true) {
    Obstacle obstacle;
    if (const int channel = Try(activity.match_key, obstacle); channel != kNone) return channel;
    activity.ahead = obstacle.ahead;
    const Seconds pause = wait.Next(patience_.longest_sleep);
    if (pause == Seconds::zero()) continue;
    wait.Review(obstacle.laggard != kNobody ? obstacle.laggard : layout_.me);
    std::this_thread::sleep_for(pause);
  }
}

bool Channels::Take(int channel, std::uint64_t calls_before) {
  std::uint64_t outside = 2 * calls_before;
  if (!own_.state[channel].compare_exchange_strong(outside, outside + 2 + kInside)) return false;
  if (counts_in_common_ && board_.most_entered[channel] == calls_before) {
    board_.most_entered[channel].compare_exchange_strong(calls_before, calls_before + 1);
  }
  return true;
}

int Channels::Try(MatchKey match_key, Obstacle& obstacle) {
  if (layout_.local.size() == 1) {
    for (int channel = 0; channel < kCount; ++channel) {
      if (Take(channel, own_.entered(channel))) return channel;
    }
    return kNone;
  }
  const std::uint64_t version = board_.version;
  if (version % 2 != 0) return kNone;
  const Place place = Search(match_key);
  if (place.in_the_way != nullptr) {
    obstacle.ahead = place.in_the_way->member;
    return kNone;
  }
  if (board_.version != version) return kNone;
  if (place.channel != kNone) return Follow(place, version);
  return Book(match_key, version, obstacle);
}

// The run's oldest booking that has calls left for this member.
Channels::Place Channels::Search(MatchKey match_key) const {
  Place found;
  for (int index = 0; index <= board_.highest_channel; ++index) {
    const Channel& channel = board_.channels[index];
    const std::uint64_t entered = own_.passed(index);
    const std::uint64_t booked = channel.booked;
    for (std::uint64_t age = 1; age <= std::min(booked, kBookingsKept); ++age) {
      const Booking& booking = channel.bookings[(booked - age) % kBookingsKept];
      const bool is_next = booking.calls_before <= entered;
      if (booking.match_key == match_key &&
          (!found.booking || booking.version < found.booking->version)) {
        found = {index, entered, &booking};
      }
      if (!is_next) continue;
      if (found.channel == index && found.booking != &booking) found.in_the_way = &booking;
      break;
    }
  }
  return found;
}

// A follower notes its call and then reads the version; a booker does the reverse. So one of them
// sees the other.
int Channels::Follow(const Place& place, std::uint64_t version) {
  if (!Take(place.channel, place.calls_before)) return kNone;
  if (board_.version == version) return place.channel;
  own_.state[place.channel] = 2 * place.calls_before;
  return kNone;
}

bool Channels::IsUnentered(int channel, std::uint64_t calls_before) const {
  if (counts_in_common_) return board_.most_entered[channel] <= calls_before;
  return std::all_of(progress_, progress_ + layout_.local.size(),
                     [&](const Progress& any) { return any.entered(channel) <= calls_before; });
}

// A member that has not come to the second oldest booking still needs the oldest.
int Channels::FindLaggard(int channel) {
  const std::uint64_t booked = board_.channels[channel].booked;
  if (booked < kBookingsKept) return kNobody;
  const std::uint64_t due =
      board_.channels[channel].bookings[(booked + 1) % kBookingsKept].calls_before;
  if (reached_by_all_[channel] >= due) return kNobody;
  flags_polled_ += layout_.local.size() - 1;
  std::uint64_t least = UINT64_MAX;
  for (std::size_t peer = 0; peer < layout_.local.size(); ++peer) {
    least = std::min(least, progress_[peer].passed(channel));
    if (least < due) return layout_.local[peer];
  }
  reached_by_all_[channel] = least;
  return kNobody;
}

int Channels::Book(MatchKey match_key, std::uint64_t version, Obstacle& obstacle) {
  flags_polled_ += counts_in_common_ ? 1 : layout_.local.size() - 1;
  int chosen = 0;
  while ((own_.state[chosen] & kInside) != 0 || !IsUnentered(chosen, own_.entered(chosen))) {
    if (++chosen == kCount) return kNone;
  }
  // Before the version changes, which would hold up the very member that is awaited.
  obstacle.laggard = FindLaggard(chosen);
  if (obstacle.laggard != kNobody) return kNone;

  if (!board_.version.compare_exchange_strong(version, version + 1)) return kNone;
  const std::uint64_t calls_before = own_.entered(chosen);
  if (!IsUnentered(chosen, calls_before) || !Take(chosen, calls_before)) chosen = kNone;
  if (chosen != kNone) {
    constexpr auto kRelease = std::memory_order_release;
    Channel& channel = board_.channels[chosen];
    Booking& booking = channel.bookings[channel.booked % kBookingsKept];
    booking.match_key.store(match_key, kRelease);
    booking.calls_before.store(calls_before, kRelease);
    booking.version.store(version, kRelease);
    booking.member.store(layout_.me, kRelease);
    channel.booked.store(channel.booked + 1, kRelease);
    if (chosen > board_.highest_channel) board_.highest_channel = chosen;
  }
  board_.version = version + 2;
  return chosen;
}

}  // namespace jaxmpi
