// How the members of a group on one node take steps together.
//
// Each member owns four slots, which it fills in turn, and is their only writer. In every step,
// every member fills its next slot and posts it; it may then await and read the slots that others
// posted in that step. Posting a step says that the member has done reading all earlier ones, which
// is all that a writer needs to know to reuse a slot. So a small collective costs one flag and no
// system call.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "xla_overlay/base/traffic.h"
#include "xla_overlay/shm/node.h"

namespace jaxmpi {

class Slots {
 public:
  struct Sizes {
    std::size_t front, slot, common;  // The first and the last belong to no member.
  };
  Slots(Activity& activity, Node& node, Traffic& traffic, int lane, const Sizes& sizes);

  int size() const { return size_; }
  int me() const { return me_; }
  std::byte* front() const { return region_.data + kPairOfLines; }
  std::byte* Common(std::size_t bytes_needed);

  void BeginCall() { first_step_ = step_ + 1; }

  // This member's slot for the next step, of which it will fill `bytes`.
  std::byte* Next(std::size_t bytes);
  void Post(std::int32_t note = 0);

  // These throw if the peer is in another collective.
  void Await(int peer);
  void AwaitAll();
  void Barrier();

  const std::byte* Slot(int peer) const { return SlotOf(peer, step_); }
  std::int32_t Note(int peer) const { return HeaderOf(peer, step_).note; }

 private:
  static constexpr std::uint32_t kSlots = 4;  // So a sender may be three steps ahead.

  struct alignas(kCacheLine) Header {
    std::atomic<std::uint32_t> step;
    std::int32_t note;
    Signature signature;
  };

  Header& HeaderOf(int peer, std::uint32_t step) const {
    const std::size_t index = static_cast<std::size_t>(peer) * kSlots + step % kSlots;
    return *reinterpret_cast<Header*>(first_slot_ + index * stride_);
  }
  std::byte* SlotOf(int peer, std::uint32_t step) const {
    return reinterpret_cast<std::byte*>(&HeaderOf(peer, step) + 1);
  }
  // Steps wrap around, so they are compared by their difference.
  static bool Reached(std::uint32_t step, std::uint32_t goal) {
    return static_cast<std::int32_t>(step - goal) >= 0;
  }
  bool HasPosted(int peer, std::uint32_t step) const {
    return Reached(HeaderOf(peer, step).step.load(std::memory_order_acquire), step);
  }
  std::atomic<std::uint32_t>& sleepers() const {
    return *reinterpret_cast<std::atomic<std::uint32_t>*>(region_.data);
  }
  void AwaitStep(int peer, std::uint32_t step);
  void SleepUntilStep(int peer, std::uint32_t step);

  Activity& activity_;
  Node& node_;
  Traffic& traffic_;
  const int size_;
  const int me_;
  const std::size_t stride_;
  Region region_;
  std::byte* first_slot_;
  std::byte* common_;
  std::size_t committed_ = 0;
  std::size_t common_committed_ = 0;
  std::uint32_t step_ = 0;  // The last that this member posted.
  std::uint32_t first_step_ = 0;
  std::uint32_t posted_by_all_ = 0;
};

}  // namespace jaxmpi
