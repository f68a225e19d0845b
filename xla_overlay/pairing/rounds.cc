#include "xla_overlay/pairing/rounds.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "xla_overlay/kernels/run_digest.h"
#include "xla_overlay/pairing/program_check.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kMostCandidates = 32;
constexpr Seconds kLongestPause{0.02};

// How well the members' runs fit one of member zero's. After a poll: the worst of each.
struct Fit {
  std::uint32_t lacking = 0;  // The group's size, less the first member that has no such run.
  std::uint32_t distance = 0, other_structure = 0, other_call = 0;
};

}  // namespace

std::uint64_t Rounds::KindOf(const RunFacts& facts) {
  return Hash(facts.code, facts.line, facts.thread, facts.structure);
}

std::uint64_t Rounds::DigestOf(const RunFacts& facts) const {
  std::uint64_t kind = KindOf(facts);
  if (const auto found = adopted_kinds_.find(kind); found != adopted_kinds_.end()) {
    kind = found->second;
  }
  return Hash(kind, facts.arrays, facts.call, facts.follows_skipped_run);
}

// Every pairing has one of member zero's runs in it, so those are the candidates.
bool Rounds::Search(const Poll& poll) {
  std::unique_lock<std::mutex> lock(mutex_);
  const Waiters waiters = waiters_;
  const std::uint64_t time = Origins::Tick();
  lock.unlock();

  const Layout& layout = poll.activity.layout;
  std::array<RunFacts, kMostCandidates> candidates{};
  for (std::size_t at = 0; at < std::min(waiters.size(), kMostCandidates); ++at) {
    candidates[at] = waiters[at]->facts;
  }
  poll.Broadcast(candidates.data(), candidates.size(), 0);
  const std::size_t count = std::count_if(candidates.begin(), candidates.end(),
                                          [](const RunFacts& facts) { return facts.time != 0; });

  std::vector<Waiter*> chosen(count);
  std::vector<Fit> fits(count, {static_cast<std::uint32_t>(layout.size() - layout.me)});
  for (std::size_t at = 0; at < count; ++at) {
    const RunFacts& first = candidates[at];
    for (const auto& waiter : layout.me == 0 ? Waiters{waiters[at]} : waiters) {
      const RunFacts& own = waiter->facts;
      const auto& refused = waiter->refused;
      if (!own.MayMeet(first) || std::count(refused.begin(), refused.end(), first.time) != 0 ||
          (chosen[at] != nullptr && fits[at].distance <= own.DistanceTo(first))) {
        continue;
      }
      chosen[at] = waiter.get();
      fits[at] = {0, own.DistanceTo(first), own.structure != first.structure,
                  own.call != first.call};
    }
  }
  poll.Max(&fits[0].lacking, count * sizeof(Fit) / sizeof(std::uint32_t));

  for (const auto& waiter : waiters) {
    waiter->status.awaited = 0;
    waiter->status.is_about_to_meet = false;
    if (!waiter->since) waiter->since = Now();
  }
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](auto a, auto b) { return fits[a].distance < fits[b].distance; });
  for (const std::size_t at : order) {
    if (fits[at].lacking != 0) {
      if (chosen[at])
        chosen[at]->status.awaited = static_cast<int>(layout.size() - fits[at].lacking);
      continue;
    }
    Waiter& waiter = *chosen[at];
    Verdict verdict;
    if (fits[at].distance != 0) {
      verdict = CompareRuns(waiter.launch, waiter.facts, candidates[at],
                            {Now() - *waiter.since, time}, poll);
    }
    if (verdict.meet != Verdict::Meet::kNow) {
      waiter.status.awaited = layout.me == verdict.member ? 0 : verdict.member;
      waiter.status.is_about_to_meet |= verdict.meet == Verdict::Meet::kSoon;
      if (verdict.meet != Verdict::Meet::kNever) continue;
      waiter.status.objection = verdict.objection;
      if (layout.me == verdict.member) waiter.refused.push_back(candidates[at].time);
      continue;
    }
    Differences differences;
    if (fits[at].other_structure != 0) differences = ComparePrograms(*waiter.launch.program, poll);
    waiter.status.pairing = {++last_match_key_, differences};
    waiter.status.may_piggyback = fits[at].other_call == 0 && !differences.any();
    const std::uint64_t own = KindOf(waiter.facts), first = KindOf(candidates[at]);
    adopted_kinds_.erase(own);
    if (own != first && !differences.any()) adopted_kinds_[own] = first;
    return true;
  }
  return false;
}

void Rounds::Publish() {
  for (const auto& waiter : waiters_) {
    waiter->published = waiter->status;
    if (waiter->status.pairing) waiter->launch.arrival = Launch::kPaired;
  }
  const auto is_paired = [](const auto& waiter) { return waiter->status.pairing.has_value(); };
  waiters_.erase(std::remove_if(waiters_.begin(), waiters_.end(), is_paired), waiters_.end());
  is_in_round_ = false;
  changed_.notify_all();
}

// After an error the member takes no further call, so nothing here is undone.
Rounds::Status Rounds::Await(Activity& activity, const RunFacts& facts, bool has_sent_digest,
                             Seconds polling, const Perform& perform) {
  const auto self = std::make_shared<Waiter>(Waiter{*activity.run.launch, facts});
  const Poll poll{activity, [&](const Call& call) { perform(call, kPairing); }};
  std::unique_lock<std::mutex> lock(mutex_);
  waiters_.push_back(self);
  self->launch.arrival = Origins::Tick();
  std::optional<Wait> wait;
  Status status;
  while (!self->published.pairing) {
    if (has_sent_digest || !std::exchange(is_in_round_, true)) {
      lock.unlock();
      if (!std::exchange(has_sent_digest, false)) poll.perform(RunDigest().AllReduce());
      const bool has_paired = Search(poll);
      lock.lock();
      Publish();
      if (has_paired) continue;
    }
    // The ranks that ask why it waits are told what was so at its start.
    const Status& latest = self->published;
    if (!wait || latest.awaited != status.awaited ||
        latest.is_about_to_meet != status.is_about_to_meet ||
        latest.objection.cause != status.objection.cause) {
      status = latest;
      lock.unlock();
      activity.objection = &status.objection;
      wait.emplace(activity, polling,
                   status.is_about_to_meet ? Wait::For::kTransfer : Wait::For::kArrival);
    } else {
      lock.unlock();
    }
    const Seconds pause = wait->Next(kLongestPause);
    if (pause != Seconds::zero())
      wait->Review(status.awaited != kNobody ? status.awaited : activity.layout.me);
    lock.lock();
    if (pause != Seconds::zero() && !self->published.pairing) changed_.wait_for(lock, pause);
  }
  return self->published;
}

Pairer::Outcome Rounds::Pair(Activity& activity, const RunFacts& facts, const Call* piggyback,
                             Seconds polling, const Perform& perform) {
  Launch& launch = *activity.run.launch;
  const auto is_agreed = [&](RunDigest digest, MatchKey match_key) {
    perform(digest.AllReduce(), match_key);
    if (digest.has_result()) std::copy_n(digest.data, piggyback->bytes, piggyback->recv);
    return digest.is_agreed();
  };
  std::unique_lock<std::mutex> lock(mutex_);
  const bool is_alone = waiters_.empty() && !std::exchange(is_in_round_, true);
  lock.unlock();
  if (is_alone) {
    launch.arrival.store(Origins::Tick(), std::memory_order_relaxed);
    if (is_agreed(RunDigest(DigestOf(facts), piggyback), kPairing)) {
      launch.arrival.store(Launch::kPaired, std::memory_order_relaxed);
      lock.lock();
      is_in_round_ = false;
      if (!waiters_.empty()) changed_.notify_all();
      return {{++last_match_key_, {}}, piggyback != nullptr};
    }
  }
  const Status status = Await(activity, facts, /*has_sent_digest=*/is_alone, polling, perform);
  // The same way as in a round, so that the sum has the same bits.
  const bool has_piggybacked = piggyback != nullptr && status.may_piggyback &&
                               is_agreed(RunDigest(0, piggyback), status.pairing->match_key);
  return {*status.pairing, has_piggybacked};
}

}  // namespace jaxmpi
