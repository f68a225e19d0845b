// Pairs each run with one run on every other member, before its first call in a group.
//
// The members take rounds together, one thread of each at a time. A round is one all-reduce of a
// digest. Only if the digests differ, or if several threads wait, do the members look for runs
// that the rule of run_check.h lets meet. Runs for which there are none stay for the next round.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "xla_overlay/pairing/run_check.h"

namespace jaxmpi {

class Rounds {
 public:
  using Perform = Pairer::Perform;

  // As Pairer::Pair. `facts` are what the members compare of the run.
  Pairer::Outcome Pair(Activity& activity, const RunFacts& facts, const Call* piggyback,
                       Seconds polling, const Perform& perform);

 private:
  // What a round has found out about a run.
  struct Status {
    std::optional<Pairing> pairing{};
    bool may_piggyback = false, is_about_to_meet = false;
    int awaited = kNobody;
    Objection objection{};
  };
  struct Waiter {
    Launch& launch;
    const RunFacts facts;
    Status published{};

    // Only for the thread that is in a round.
    Status status{};
    std::optional<Seconds> since{};
    std::vector<std::uint64_t> refused{};  // The times of member zero's runs.
  };
  using Waiters = std::vector<std::shared_ptr<Waiter>>;

  static std::uint64_t KindOf(const RunFacts& facts);
  std::uint64_t DigestOf(const RunFacts& facts) const;
  Status Await(Activity& activity, const RunFacts& facts, bool has_sent_digest, Seconds polling,
               const Perform& perform);
  bool Search(const Poll& poll);
  void Publish();

  std::mutex mutex_;
  std::condition_variable changed_;
  Waiters waiters_;
  bool is_in_round_ = false;

  // Only for the thread that is in a round.
  MatchKey last_match_key_ = kPairing;
  // For each kind of run that has met another kind on member zero: that other kind.
  std::map<std::uint64_t, std::uint64_t> adopted_kinds_;
};

}  // namespace jaxmpi
