#include "xla_overlay/shm/slots.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "xla_overlay/base/error.h"
#include "xla_overlay/shm/tree.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kPage = 4096;
// A flag takes about this long to get here, and reading the clock would delay a small collective.
constexpr int kUntimedSpins = 32;

void Futex(std::atomic<std::uint32_t>& word, int operation, std::uint32_t value,
           const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

}  // namespace

Slots::Slots(Activity& activity, Node& node, Traffic& traffic, int channel, const Sizes& sizes)
    : activity_(activity),
      node_(node),
      traffic_(traffic),
      size_(static_cast<int>(activity.layout.local.size())),
      me_(activity.layout.LocalIndex(activity.layout.me)),
      uses_tree_(node.tuning.UsesTree(size_)),
      stride_(RoundUp(sizeof(Header) + sizes.slot, kPage)),
      area_bytes_(RoundUp(sizes.area, kPage)) {
  const Layout& layout = activity.layout;
  const std::size_t flags_bytes = (size_ + 1) * kPairOfLines;
  const std::size_t front_bytes = RoundUp(flags_bytes + sizes.front, kPage);
  region_ = node.arena.Find(layout.key.With(layout.node[layout.me]).With(channel),
                            front_bytes + stride_ * kSlots * size_ + 2 * area_bytes_);
  front_ = region_.data + flags_bytes;
  first_slot_ = region_.data + front_bytes;
  readers_.fill(kNobody);

  // A few members all are children of the root.
  std::vector<Domains> domains(size_);
  for (int peer = 0; uses_tree_ && peer < size_; ++peer) {
    domains[peer] = activity.ProcessOf(layout.local[peer]).domains;
  }
  const auto parents = ParentsInTree(domains, uses_tree_ ? node.tuning.most_children : size_);
  for (int peer = 0; peer < size_; ++peer) {
    if (parents[peer] == me_) children_.push_back(peer);
  }
}

std::byte* Slots::Common(Area area, std::size_t bytes_needed) {
  std::byte* start = first_slot_ + stride_ * kSlots * size_ + area * area_bytes_;
  if (me_ == kRoot && bytes_needed > area_committed_[area]) {
    node_.arena.Commit(region_, start, bytes_needed);
    area_committed_[area] = bytes_needed;
  }
  return start;
}

std::vector<int> Slots::Absent() const {
  std::vector<int> absent;
  if (!Reached(step_, first_step_)) return absent;
  for (int peer = 0; peer < size_; ++peer) {
    if (Shows(HeaderOf(peer, first_step_).step, first_step_)) continue;
    absent.push_back(activity_.layout.local[peer]);
  }
  return absent;
}

template <typename Done>
void Slots::WaitUntil(int peer, const Done& done) {
  const auto spin = [&](int turns) {
    for (; turns > 0 && !done(); --turns) Pause();
    return turns > 0;
  };
  const Patience& patience = node_.tuning.patience;
  const int untimed = std::min(patience.spins, kUntimedSpins);
  if (spin(untimed) || done()) return;
  const Stopwatch stopwatch(activity_.waiting);
  if (spin(patience.spins - untimed)) return;
  Flag& wakes = WakeUpsBy(peer);
  Wait wait(activity_, patience.polling);
  while (!done()) {
    const Seconds pause = wait.Next(patience.longest_sleep);
    if (pause == Seconds::zero()) continue;

    // Being woken is exact, so the timeout only paces the reviews.
    const timespec timeout{0, static_cast<long>(std::max(pause.count(), 2e-3) * 1e9)};
    ++sleepers();
    if (const std::uint32_t seen = wakes; !done()) Futex(wakes, FUTEX_WAIT, seen, &timeout);
    --sleepers();
    if (done()) return;
    wait.Review(activity_.layout.local[peer], [this] { return Absent(); });
  }
}

void Slots::AwaitReader(int peer, std::uint32_t steps_ago) {
  const std::uint32_t step = step_ - steps_ago;
  Flag& next = HeaderOf(peer, step + 1).step;
  traffic_.flags += 1;
  WaitUntil(peer, [&] { return Shows(next, step + 1) || Shows(FinishedBy(peer), step); });
}

std::byte* Slots::Next(std::size_t bytes) {
  // Memory is taken as messages need it, so a group that sends little stays small.
  if (sizeof(Header) + bytes > committed_) {
    const bool was_small = committed_ <= kPage;
    committed_ = RoundUp(sizeof(Header) + bytes, kPage);
    if (was_small && committed_ > kPage)
      node_.buffers.Add(this, [this] { return ReleaseIfIdle(); });
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) {
      node_.arena.Commit(region_, SlotOf(me_, slot) - sizeof(Header), committed_);
    }
  }
  const int reader = std::exchange(readers_[(step_ + 1) % kSlots], kNobody);
  if (reader >= 0) AwaitReader(reader, kSlots - 1);
  for (int peer = 0; reader == kEveryone && peer < size_; ++peer) {
    if (peer != me_) AwaitReader(peer, kSlots - 1);
  }
  return SlotOf(me_, step_ + 1);
}

// Each slot keeps its first page, which has its flags.
bool Slots::ReleaseIfIdle() {
  if (in_use_.exchange(true, std::memory_order_acquire)) return false;
  bool is_idle = std::exchange(step_at_sweep_, step_) == step_;
  for (int peer = 0; is_idle && peer < size_; ++peer) is_idle = Shows(FinishedBy(peer), step_);
  for (std::uint32_t slot = 0; is_idle && slot < kSlots; ++slot)
    node_.arena.Release(region_, SlotOf(me_, slot) - sizeof(Header) + kPage, stride_ - kPage);
  if (is_idle) committed_ = kPage;
  in_use_.store(false, std::memory_order_release);
  return is_idle;
}

std::byte* Slots::NextBesideFlag() {
  Next(0);
  return HeaderOf(me_, step_ + 1).few_bytes;
}

void Slots::Raise(Flag& flag) {
  flag.store(step_);  // Sequentially consistent, or a sleeper could be missed.
  if (sleepers() == 0) return;
  ++WakeUpsBy(me_);
  Futex(WakeUpsBy(me_), FUTEX_WAKE, INT_MAX);
}

void Slots::Post(std::int32_t note, int reader) {
  Header& header = HeaderOf(me_, ++step_);
  // A member in another call may still be looking at this header, and must see that it changes.
  if (std::exchange(is_for_some_[step_ % kSlots], reader != kEveryone)) {
    header.step.store(step_ - 1, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_release);
  }
  header.passed.store(step_ - 1, std::memory_order_relaxed);
  header.note = note;
  header.signature = activity_.signature;
  Raise(header.step);
  readers_[step_ % kSlots] = reader;
  traffic_.steps += 1;
}

std::int32_t Slots::Await(int peer) {
  Header& header = HeaderOf(peer, step_);
  traffic_.flags += 1;
  WaitUntil(peer, [&] { return Shows(header.step, step_); });
  const Signature theirs = header.signature;
  const std::int32_t note = header.note;
  std::atomic_thread_fence(std::memory_order_acquire);
  const int member = activity_.layout.local[peer];
  if (header.step.load(std::memory_order_relaxed) != step_) {
    Throw("ranks disagree: rank ", activity_.roster.rank(), " awaits rank ",
          activity_.ProcessOf(member).rank, " in ", activity_.Describe(),
          ", which that one has left out. Every rank of a mesh must make the same calls in one "
          "order; look for a branch or a loop that depends on the rank");
  }
  activity_.CheckSameCall(member, theirs);
  return note;
}

void Slots::AwaitSubtree(int peer) {
  Await(peer);
  Flag& passed = HeaderOf(peer, step_).passed;
  WaitUntil(peer, [&] { return Shows(passed, step_); });
}

void Slots::AwaitChildren() {
  for (const int child : children_) AwaitSubtree(child);
}

// All watch the root's one flag, which the caches then pass on by themselves.
void Slots::PassUpAndAwaitRoot() {
  Raise(HeaderOf(me_, step_).passed);
  if (me_ != kRoot) AwaitSubtree(kRoot);
  NoteThatAllHavePosted();
}

void Slots::NoteThatAllHavePosted() {
  for (std::uint32_t ago = 1; ago < kSlots; ++ago) readers_[(step_ - ago) % kSlots] = kNobody;
  met_all_ = true;
}

void Slots::AwaitAll() {
  if (uses_tree_) {
    AwaitChildren();
    return PassUpAndAwaitRoot();
  }
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != me_) Await(peer);
  }
  NoteThatAllHavePosted();
}

void Slots::Barrier() {
  Next(0);
  Post();
  AwaitAll();
}

}  // namespace jaxmpi
