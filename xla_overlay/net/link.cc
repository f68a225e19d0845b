#include "xla_overlay/net/link.h"

#include <algorithm>
#include <thread>

#include "xla_overlay/base/sizes.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kLargestMessage = 1 << 26;  // MPI counts in `int`.

}  // namespace

// For later steps too, so that their data can flow while the oldest is awaited.
void Link::TakeArrivals() {
  silent_.clear();
  for (Step& step : in_flight_) {
    for (Incoming& in : step.incoming) {
      if (in.has_arrived || std::count(silent_.begin(), silent_.end(), in.member) != 0) continue;
      in.has_arrived = matcher_.Take(in.member, activity_, in.data, in.bytes, in.rest);
      if (!in.has_arrived) silent_.push_back(in.member);
    }
  }
}

template <typename Done>
void Link::PollUntil(int member, Wait::For reason, const Done& done) {
  const Stopwatch stopwatch(reason == Wait::For::kArrival ? activity_.waiting : nullptr);
  const Patience& patience = network_.tuning.patience;
  const auto poll = [&](int turns) {
    for (int turn = 0; turn < turns; ++turn) {
      TakeArrivals();
      if (done()) return true;
    }
    return false;
  };
  if (poll(patience.spins)) return;
  std::size_t bytes = 0;
  for (const Step& step : in_flight_) bytes += step.bytes;
  const Seconds transfer(static_cast<double>(std::min(bytes, 2 * kLargestMessage)) /
                         network_.tuning.slowest_bytes_per_second);
  Wait wait(activity_, patience.polling + transfer, reason);
  while (!poll(1)) {
    const Seconds pause = wait.Next(patience.longest_sleep);
    if (pause == Seconds::zero()) continue;
    wait.Review(member);
    std::this_thread::sleep_for(pause);
    // A peer that arrived meanwhile may need many polls before anything completes.
    if (poll(patience.spins)) return;
  }
}

void Link::Complete(int member, Wait::For reason, mpi::Handle request) {
  PollUntil(member, reason, [&] { return network_.library.Test(request); });
}

void Link::Send(int member, const std::byte* data, std::size_t bytes) {
  Step& step = unused_.front();
  ForEachChunk(bytes, kLargestMessage, [&](std::size_t at, std::size_t size) {
    const std::size_t index = step.outgoing.size();
    if (step.envelopes.size() == index) step.envelopes.emplace_back();
    const Envelope envelope{activity_.match_key, activity_.signature, size};
    step.outgoing.push_back(
        {member, matcher_.Send(member, envelope, data + at, step.envelopes[index])});
  });
  step.bytes += bytes;
}

void Link::Receive(int member, std::byte* data, std::size_t bytes) {
  Step& step = unused_.front();
  matcher_.Expect(member);
  ForEachChunk(bytes, kLargestMessage, [&](std::size_t at, std::size_t size) {
    step.incoming.push_back({member, data + at, size});
  });
  step.bytes += bytes;
}

void Link::EndStep() {
  if (unused_.front().incoming.empty() && unused_.front().outgoing.empty()) return;
  in_flight_.splice(in_flight_.end(), unused_, unused_.begin());
  if (unused_.empty()) unused_.emplace_back();
}

void Link::EndStepWithinWindow() {
  EndStep();
  if (in_flight_.size() == network_.tuning.window) FinishOldestStep();
}

void Link::FinishOldestStep() {
  Step& step = in_flight_.front();
  for (const Incoming& in : step.incoming) {
    if (!in.has_arrived) PollUntil(in.member, Wait::For::kArrival, [&] { return in.has_arrived; });
  }
  for (const Incoming& in : step.incoming) {
    if (!in.rest) continue;
    Complete(in.member, Wait::For::kTransfer, in.rest->request);
    std::copy(in.rest->aside.begin(), in.rest->aside.end(), in.data);
  }
  for (const Outgoing& out : step.outgoing) {
    Complete(out.member, Wait::For::kArrival, out.sent.first);
    if (out.sent.content) Complete(out.member, Wait::For::kArrival, *out.sent.content);
    // Announcing a tag takes a request too, and those must not pile up behind a window.
    if (!out.sent.new_pair || in_flight_.size() == 1) continue;
    const GroupKey pair = *out.sent.new_pair;
    PollUntil(out.member, Wait::For::kArrival, [&] { return network_.tags.IsAnnounced(pair); });
  }
  traffic_.bytes += step.bytes;
  traffic_.steps += 1;
  step.incoming.clear();
  step.outgoing.clear();
  step.bytes = 0;
  unused_.splice(unused_.end(), in_flight_, in_flight_.begin());
}

void Link::Finish() {
  EndStep();
  while (!in_flight_.empty()) FinishOldestStep();
}

}  // namespace jaxmpi
