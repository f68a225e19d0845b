#include "xla_overlay/net/link.h"

#include <algorithm>
#include <thread>

#include "xla_overlay/base/sizes.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kLargestMessage = 1 << 26;  // MPI counts in `int`.

}  // namespace

template <typename Done>
void Link::PollUntil(int member, Wait::For reason, const Done& done) {
  const Patience& patience = network_.tuning.patience;
  const auto spin = [&](Seconds waited) {
    for (int turn = 0; turn < patience.spins; ++turn) {
      if (done(waited)) return true;
    }
    return false;
  };
  if (spin(Seconds::zero())) return;
  const auto bytes = static_cast<double>(std::min(step_bytes_, 2 * kLargestMessage));
  const Seconds transfer(bytes / network_.tuning.slowest_bytes_per_second);
  Wait wait(activity_, patience.polling + transfer, reason);
  while (!done(Seconds::zero())) {
    const Seconds pause = wait.Next(patience.longest_sleep);
    if (pause == Seconds::zero()) continue;
    wait.Review(member, {});
    std::this_thread::sleep_for(pause);
    // A peer that arrived meanwhile may need many polls before anything completes.
    if (spin(wait.elapsed())) return;
  }
}

void Link::Complete(int member, Wait::For reason, mpi::Handle request) {
  PollUntil(member, reason, [&](Seconds) { return network_.library.Test(request); });
}

void Link::Send(int member, const std::byte* data, std::size_t bytes) {
  ForEachChunk(bytes, kLargestMessage, [&](std::size_t at, std::size_t size) {
    if (letters_.size() == outgoing_.size()) letters_.emplace_back();
    const Envelope envelope{activity_.run.ticket, activity_.signature, size};
    outgoing_.push_back(
        {member, mailbox_.Send(member, envelope, data + at, letters_[outgoing_.size()])});
  });
  step_bytes_ += bytes;
}

void Link::Receive(int member, std::byte* data, std::size_t bytes) {
  ForEachChunk(bytes, kLargestMessage, [&](std::size_t at, std::size_t size) {
    incoming_.push_back({member, data + at, size, std::nullopt});
  });
  step_bytes_ += bytes;
}

void Link::Finish() {
  if (incoming_.empty() && outgoing_.empty()) return;
  for (Incoming& in : incoming_) {
    PollUntil(in.member, Wait::For::kArrival, [&](Seconds waited) {
      return mailbox_.Take(in.member, activity_, waited, in.data, in.bytes, in.rest);
    });
  }
  for (const Incoming& in : incoming_) {
    if (!in.rest) continue;
    Complete(in.member, Wait::For::kTransfer, in.rest->request);
    std::copy(in.rest->aside.begin(), in.rest->aside.end(), in.data);
  }
  for (const Outgoing& out : outgoing_) {
    Complete(out.member, Wait::For::kArrival, out.sent.letter);
    if (out.sent.content) Complete(out.member, Wait::For::kArrival, *out.sent.content);
  }
  incoming_.clear();
  outgoing_.clear();
  traffic_.bytes += step_bytes_;
  traffic_.steps += 1;
  step_bytes_ = 0;
}

}  // namespace jaxmpi
