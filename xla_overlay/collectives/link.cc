#include "xla_overlay/collectives/link.h"

#include <algorithm>
#include <thread>

namespace jaxmpi {
namespace {

constexpr std::size_t kLargestMessage = 1 << 26;  // MPI counts in `int`.
constexpr int kSpins = 32;
constexpr Seconds kPolling{2e-3};
constexpr Seconds kLongestSleep{0.01};
// Many transports move data only while they are polled, so a transfer is given this long.
constexpr double kSlowestBytesPerSecond = 1e8;

template <typename Done, typename Awaited>
void PollUntil(Activity& activity, std::size_t bytes, const Done& done, const Awaited& awaited) {
  for (int spin = 0; spin < kSpins; ++spin) {
    if (done()) return;
  }
  const Seconds transfer(static_cast<double>(bytes) / kSlowestBytesPerSecond);
  Wait wait(activity, kPolling + transfer);
  while (!done()) {
    const Seconds pause = wait.Next(kLongestSleep);
    if (pause == Seconds::zero()) continue;
    wait.Review(awaited(), {});
    std::this_thread::sleep_for(pause);
    // A peer that arrived meanwhile may need many polls before anything completes.
    for (int spin = 0; spin < kSpins; ++spin) {
      if (done()) return;
    }
  }
}

}  // namespace

int Link::RankOf(int member) const {
  return activity_.site.processes[activity_.layout.process[member]].rank;
}

int Link::TagTo(int member) {
  int& tag = tags_to_[member];
  if (tag == 0) {
    const GroupKey channel = activity_.layout.key.With(activity_.layout.me).With(member);
    tag = activity_.site.post_office->OpenChannel(channel, RankOf(member));
  }
  return tag;
}

int Link::TagFrom(int member) {
  int& tag = tags_from_[member];
  if (tag == 0) {
    const GroupKey channel = activity_.layout.key.With(member).With(activity_.layout.me);
    const auto announced = [&] {
      tag = activity_.site.post_office->TakeChannel(channel).value_or(0);
      return tag != 0;
    };
    PollUntil(activity_, 0, announced, [&] { return std::vector<int>{member}; });
  }
  return tag;
}

void Link::Add(mpi::Handle request, int member, std::size_t bytes) {
  pending_.push_back({request, member, bytes});
  traffic_.bytes += bytes;
}

void Link::Send(int member, const std::byte* data, std::size_t bytes) {
  const Site& site = activity_.site;
  for (std::size_t at = 0; at < bytes; at += kLargestMessage) {
    const int size = static_cast<int>(std::min(kLargestMessage, bytes - at));
    Add(site.library->Send(data + at, size, RankOf(member), TagTo(member), site.comm), member,
        size);
  }
}

void Link::Receive(int member, std::byte* data, std::size_t bytes) {
  const Site& site = activity_.site;
  for (std::size_t at = 0; at < bytes; at += kLargestMessage) {
    const int size = static_cast<int>(std::min(kLargestMessage, bytes - at));
    Add(site.library->Receive(data + at, size, RankOf(member), TagFrom(member), site.comm), member,
        size);
  }
}

// The library does not say whom its collective waits for. Each leader watches the next, so that
// one who never arrives is watched by one who did.
std::vector<int> Link::Awaited(const Pending& pending) const {
  if (pending.member != kNobody) return {pending.member};
  const Layout& layout = activity_.layout;
  return {layout.leaders[(layout.node[layout.me] + 1) % layout.node_count()]};
}

void Link::Finish() {
  if (pending_.empty()) return;
  mpi::Library& library = *activity_.site.library;
  std::size_t bytes = 0;
  for (const Pending& pending : pending_) bytes += pending.bytes;
  for (Pending& pending : pending_) {
    PollUntil(
        activity_, std::min(bytes, 2 * kLargestMessage),
        [&] { return library.Test(pending.request); }, [&] { return Awaited(pending); });
  }
  pending_.clear();
  traffic_.steps += 1;
}

}  // namespace jaxmpi
