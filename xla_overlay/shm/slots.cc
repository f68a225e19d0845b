#include "xla_overlay/shm/slots.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <vector>

namespace jaxmpi {
namespace {

constexpr std::size_t kPage = 4096;

void Futex(std::atomic<std::uint32_t>& word, int operation, std::uint32_t value,
           const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

}  // namespace

Slots::Slots(Activity& activity, Node& node, Traffic& traffic, int lane, const Sizes& sizes)
    : activity_(activity),
      node_(node),
      traffic_(traffic),
      size_(static_cast<int>(activity.layout.local.size())),
      me_(activity.layout.LocalIndex(activity.layout.me)),
      stride_(RoundUp(sizeof(Header) + sizes.slot, kPage)) {
  const Layout& layout = activity.layout;
  const std::size_t all_slots_bytes = stride_ * kSlots * size_;
  const std::size_t front_bytes = RoundUp(kPairOfLines + sizes.front, kPage);
  region_ = node.arena.Find(layout.key.With(layout.node[layout.me]).With(lane),
                            front_bytes + all_slots_bytes + sizes.common);
  first_slot_ = region_.data + front_bytes;
  common_ = first_slot_ + all_slots_bytes;
}

std::byte* Slots::Common(std::size_t bytes_needed) {
  if (me_ == 0 && bytes_needed > common_committed_) {
    node_.arena.Commit(region_, common_, bytes_needed);
    common_committed_ = bytes_needed;
  }
  return common_;
}

std::byte* Slots::Next(std::size_t bytes) {
  // Memory is taken as messages need it, so a group that sends little stays small.
  if (sizeof(Header) + bytes > committed_) {
    committed_ = RoundUp(sizeof(Header) + bytes, kPage);
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) {
      node_.arena.Commit(region_, SlotOf(me_, slot) - sizeof(Header), committed_);
    }
  }
  const std::uint32_t frees_slot = step_ + 2 - kSlots;
  if (!Reached(posted_by_all_, frees_slot)) {
    for (int peer = 0; peer < size_; ++peer) AwaitStep(peer, frees_slot);
    posted_by_all_ = frees_slot;
  }
  return SlotOf(me_, step_ + 1);
}

void Slots::Post(std::int32_t note) {
  Header& header = HeaderOf(me_, ++step_);
  header.note = note;
  header.signature = activity_.signature;
  header.step.store(step_);  // Sequentially consistent, or a sleeper could be missed.
  if (sleepers() != 0) Futex(header.step, FUTEX_WAKE, INT_MAX);
  traffic_.steps += 1;
}

void Slots::AwaitStep(int peer, std::uint32_t step) {
  for (int spin = 0; spin < node_.tuning.patience.spins; ++spin) {
    if (HasPosted(peer, step)) return;
    Pause();
  }
  SleepUntilStep(peer, step);
}

void Slots::SleepUntilStep(int peer, std::uint32_t step) {
  const std::vector<int>& members = activity_.layout.local;
  std::atomic<std::uint32_t>& word = HeaderOf(peer, step).step;
  Wait wait(activity_, node_.tuning.patience.polling);
  while (!HasPosted(peer, step)) {
    const Seconds pause = wait.Next(node_.tuning.patience.longest_sleep);
    if (pause == Seconds::zero()) continue;

    // Being woken is exact, so the timeout only paces the reviews.
    const timespec timeout{0, static_cast<long>(std::max(pause.count(), 2e-3) * 1e9)};
    ++sleepers();
    if (const std::uint32_t seen = word; !Reached(seen, step)) {
      Futex(word, FUTEX_WAIT, seen, &timeout);
    }
    --sleepers();
    if (HasPosted(peer, step)) return;

    const std::uint32_t arrival = Reached(step, first_step_) ? first_step_ : step;
    std::vector<int> absent;
    for (int other = 0; other < size_; ++other) {
      if (!HasPosted(other, arrival)) absent.push_back(members[other]);
    }
    wait.Review(members[peer], absent);
  }
}

void Slots::Await(int peer) {
  AwaitStep(peer, step_);
  activity_.CheckSameCall(activity_.layout.local[peer], HeaderOf(peer, step_).signature);
}

void Slots::AwaitAll() {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != me_) Await(peer);
  }
  posted_by_all_ = step_;
}

void Slots::Barrier() {
  Next(0);
  Post();
  AwaitAll();
}

}  // namespace jaxmpi
