#include "xla_overlay/net/link.h"

#include <algorithm>
#include <thread>

namespace jaxmpi {
namespace {

constexpr std::size_t kLargestMessage = 1 << 26;  // MPI counts in `int`.

}  // namespace

template <typename Done, typename Whom>
void Link::PollUntil(std::size_t bytes, const Done& done, const Whom& awaited) {
  const Patience& patience = network_.tuning.patience;
  for (int spin = 0; spin < patience.spins; ++spin) {
    if (done()) return;
  }
  const Seconds transfer(static_cast<double>(bytes) / network_.tuning.slowest_bytes_per_second);
  Wait wait(activity_, patience.polling + transfer);
  while (!done()) {
    const Seconds pause = wait.Next(patience.longest_sleep);
    if (pause == Seconds::zero()) continue;
    wait.Review(awaited(), {});
    std::this_thread::sleep_for(pause);
    // A peer that arrived meanwhile may need many polls before anything completes.
    for (int spin = 0; spin < patience.spins; ++spin) {
      if (done()) return;
    }
  }
}

int Link::TagTo(int member) {
  int& tag = tags_to_[member];
  if (tag == 0) {
    const GroupKey channel = activity_.layout.key.With(activity_.layout.me).With(member);
    tag = network_.post_office.OpenChannel(channel, RankOf(member));
  }
  return tag;
}

int Link::TagFrom(int member) {
  int& tag = tags_from_[member];
  if (tag == 0) {
    const GroupKey channel = activity_.layout.key.With(member).With(activity_.layout.me);
    const auto announced = [&] {
      tag = network_.post_office.TakeChannel(channel).value_or(0);
      return tag != 0;
    };
    PollUntil(0, announced, [&] { return std::vector<int>{member}; });
  }
  return tag;
}

void Link::Add(mpi::Handle request, int member, std::size_t bytes) {
  pending_.push_back({request, member, bytes});
  traffic_.bytes += bytes;
}

void Link::Send(int member, const std::byte* data, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kLargestMessage) {
    const int size = static_cast<int>(std::min(kLargestMessage, bytes - at));
    Add(network_.library.Send(data + at, size, RankOf(member), TagTo(member), network_.comm),
        member, size);
  }
}

void Link::Receive(int member, std::byte* data, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kLargestMessage) {
    const int size = static_cast<int>(std::min(kLargestMessage, bytes - at));
    Add(network_.library.Receive(data + at, size, RankOf(member), TagFrom(member), network_.comm),
        member, size);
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
  mpi::Library& library = network_.library;
  std::size_t bytes = 0;
  for (const Pending& pending : pending_) bytes += pending.bytes;
  for (Pending& pending : pending_) {
    PollUntil(
        std::min(bytes, 2 * kLargestMessage), [&] { return library.Test(pending.request); },
        [&] { return Awaited(pending); });
  }
  pending_.clear();
  traffic_.steps += 1;
}

}  // namespace jaxmpi
