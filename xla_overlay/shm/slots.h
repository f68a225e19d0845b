// How the members of a group on one node take steps together.
//
// Each member owns four slots, which it fills in turn, and is their only writer. In every step,
// every member fills its next slot and posts it; it may then await and read the slots that others
// posted in that step. Posting a step, or ending a call, says that the member has done reading all
// earlier ones, which is all that a writer needs to know to reuse a slot. So a small collective
// costs one flag and no system call.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "xla_overlay/base/traffic.h"
#include "xla_overlay/shm/node.h"

namespace jaxmpi {

class Slots {
 public:
  static constexpr int kRoot = 0;
  static constexpr int kEveryone = -2;

  // Memory that belongs to no member. Results are written only after a step that all have awaited,
  // and the outbox is read only before one. So a call never disturbs the one before it.
  enum Area : std::uint8_t { kResults, kOutbox };
  struct Sizes {
    std::size_t front, slot, area;
  };
  Slots(Activity& activity, Node& node, Traffic& traffic, int channel, const Sizes& sizes);
  ~Slots() { node_.buffers.Remove(this); }
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;

  int size() const { return size_; }
  int me() const { return me_; }
  std::byte* front() const { return front_; }
  std::byte* Common(Area area, std::size_t bytes_needed);

  void BeginCall() {
    while (in_use_.exchange(true, std::memory_order_acquire)) Pause();
    first_step_ = step_ + 1;
    met_all_ = false;
  }
  void EndCall() {
    Raise(FinishedBy(me_));
    in_use_.store(false, std::memory_order_release);
  }
  bool met_all() const { return met_all_; }  // In the latest call.

  // This member's slot for the next step, of which it will fill `bytes`.
  std::byte* Next(std::size_t bytes);
  // The same for a few bytes, which then travel in one cache line with the flag.
  static constexpr std::size_t kBytesBesideFlag = 16;
  std::byte* NextBesideFlag();
  // Only `reader`, or else kEveryone or kNobody, is awaited before the slot is used again.
  void Post(std::int32_t note = 0, int reader = kEveryone);

  // These throw if the peer is in another collective. The first returns its note.
  std::int32_t Await(int peer);
  void AwaitAll();
  void Barrier();

  // The two halves of AwaitAll along the tree. Between them a member may still change its slot.
  void AwaitChildren();
  void PassUpAndAwaitRoot();
  const std::vector<int>& children() const { return children_; }

  // Until the peer has done reading what was posted so many steps before the latest.
  void AwaitReader(int peer, std::uint32_t steps_ago);

  const std::byte* Slot(int peer) const { return SlotOf(peer, step_); }
  const std::byte* BesideFlag(int peer) const { return HeaderOf(peer, step_).few_bytes; }
  std::int32_t Note(int peer) const { return HeaderOf(peer, step_).note; }

 private:
  static constexpr std::uint32_t kSlots = 4;  // So a sender may be three steps ahead.
  using Flag = std::atomic<std::uint32_t>;

  struct alignas(kCacheLine) Header {
    Flag step;
    Flag passed;  // The step, once the member's whole subtree has posted it.
    std::int32_t note;
    Signature signature;
    alignas(kBytesBesideFlag) std::byte few_bytes[kBytesBesideFlag];
  };
  static_assert(sizeof(Header) == kCacheLine);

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
  static bool Shows(const Flag& flag, std::uint32_t step) {
    return Reached(flag.load(std::memory_order_acquire), step);
  }
  Flag& sleepers() const { return *reinterpret_cast<Flag*>(region_.data); }
  // The last step of the peer's latest call. It is rarely read, so writing it costs nothing.
  Flag& FinishedBy(int peer) const {
    return *reinterpret_cast<Flag*>(region_.data + (peer + 1) * kPairOfLines);
  }
  // Sleepers wait on this count, as what they await may come with either of two flags.
  Flag& WakeUpsBy(int peer) const { return (&FinishedBy(peer))[1]; }
  void Raise(Flag& flag);
  bool ReleaseIfIdle();
  void AwaitSubtree(int peer);
  void NoteThatAllHavePosted();
  template <typename Done>
  void WaitUntil(int peer, const Done& done);
  std::vector<int> Absent() const;

  Activity& activity_;
  Node& node_;
  Traffic& traffic_;
  const int size_;
  const int me_;
  const bool uses_tree_;
  const std::size_t stride_, area_bytes_;
  std::vector<int> children_;
  Region region_;
  std::byte* front_;
  std::byte* first_slot_;
  std::size_t committed_ = 0;
  std::array<std::size_t, 2> area_committed_{};
  std::array<int, kSlots> readers_{};       // Who may still be reading each slot.
  std::array<bool, kSlots> is_for_some_{};  // Whether it was posted for fewer than all.
  std::uint32_t step_ = 0;                  // The last that this member posted.
  std::uint32_t first_step_ = 0;
  std::uint32_t step_at_sweep_ = 0;
  bool met_all_ = false;
  std::atomic<bool> in_use_{false};  // By a call, or by `ReleaseIfIdle`.
};

}  // namespace jaxmpi
