#include "xla_overlay/pairing/run_check.h"

#include <algorithm>
#include <array>
#include <vector>

#include "xla_overlay/pairing/history.h"

namespace jaxmpi {
namespace {

using Cause = Objection::Cause;

// How long a run waits for that of the thread's own counterpart, in units of `long_wait_seconds`:
// if such a thread could still make the call on neither side, on one, or on both.
constexpr std::array<double, 3> kPatience{0.25, 3, 30};

// One member's run, for the others to compare with theirs.
struct Description {
  RunFacts facts;
  std::vector<Position> stack;
  std::vector<Ancestor> ancestors;
};

Description Share(Description run, int root, const Poll& poll) {
  struct {
    RunFacts facts;
    std::size_t frames, ancestors;
  } head{run.facts, run.stack.size(), run.ancestors.size()};
  poll.Broadcast(&head, 1, root);
  run.facts = head.facts;
  run.stack.resize(head.frames);
  run.ancestors.resize(head.ancestors);
  poll.Broadcast(run.stack.data(), head.frames, root);
  poll.Broadcast(run.ancestors.data(), head.ancestors, root);
  return run;
}

// What one member has against another's run. After a poll: what any has.
struct Votes {
  void Collect(const Poll& poll) { poll.Max(&cause, sizeof *this / sizeof cause); }

  std::uint32_t cause = 0;   // Enough by itself.
  std::uint32_t member = 0;  // Weight, and then nearness to the front.
  // These count only if the other side says the same.
  std::uint32_t knows_array = 0, knows_code = 0;
  std::uint32_t thread_may_come = 0, run_is_launched = 0;
  std::uint32_t needs_patience = 0, patience_left = 0;  // How many entries of kPatience are.
};

constexpr std::uint32_t kMembers = 1 << 24;

// The keys under which the catalogue remembers that ranks may differ so.
std::uint64_t OtherConstants(const RunFacts& own) { return Hash(1, own.function); }
std::uint64_t OtherThreadAt(const RunFacts& own) { return Hash(2, own.line); }
std::uint64_t OtherThreadThan(const RunFacts& own) { return Hash(3, own.thread); }

class RunComparison {
 public:
  RunComparison(const Launch& launch, const RunFacts& own, const Round& round)
      : launch_(launch),
        catalogue_(*launch.catalogue),
        own_(own),
        round_(round),
        history_(launch.arguments, own.time) {}

  Description Describe() const {
    const Stack* const stack = launch_.run->stack;
    return {own_, stack ? stack->positions : std::vector<Position>(), history_.ancestors()};
  }

  Votes Weigh(const Description& other, History::Finding& finding) const {
    const RunFacts& theirs = other.facts;
    const Stack* const stack = launch_.run->stack;
    const auto relation = stack ? stack->To(other.stack) : Stack::Relation::kSame;
    const bool is_same_line =
        relation == Stack::Relation::kSame || relation == Stack::Relation::kArms;
    finding = history_.Compare(other.ancestors);

    Cause cause = Cause::kNone;
    if (finding.evidence >= (is_same_line ? Evidence::kDifferent : Evidence::kUnlike)) {
      cause = Cause::kArrays;
    } else if (own_.code != theirs.code && !(is_same_line && own_.function == theirs.function)) {
      cause = Cause::kVersions;
    } else if (relation == Stack::Relation::kBefore) {
      cause = Cause::kLines;
    } else if (HasSkipped(own_, theirs) || HasSkipped(theirs, own_)) {
      cause = Cause::kSkippedRun;
    }
    Votes votes{static_cast<std::uint32_t>(cause)};
    votes.knows_array = finding.evidence == Evidence::kKnown;
    votes.knows_code = own_.code != theirs.code && !catalogue_.Allows(OtherConstants(own_)) &&
                       catalogue_.HadCompiled(own_.function, theirs.code, own_.time);
    if (own_.thread != theirs.thread) WeighThreads(theirs, votes);
    // The threads of a hand-made pool have the same names on all ranks, but not the same work.
    votes.needs_patience |= own_.code != theirs.code && own_.thread != ScriptThread::kMain &&
                            !catalogue_.Allows(OtherConstants(own_));
    return votes;
  }

  void AllowDifferencesTo(const RunFacts& theirs) const {
    if (own_.code != theirs.code) catalogue_.Allow(OtherConstants(own_));
    if (own_.thread == theirs.thread) return;
    catalogue_.Allow(OtherThreadAt(own_));
    catalogue_.Allow(Hash(OtherThreadThan(own_), theirs.thread));
  }

 private:
  static bool HasSkipped(const RunFacts& one, const RunFacts& other) {
    return one.line == other.line && one.thread == other.thread && one.count > other.count &&
           one.follows_skipped_run && !other.follows_skipped_run;
  }

  void WeighThreads(const RunFacts& theirs, Votes& votes) const {
    const auto is_waiting = [&](const Launch& any) {
      return any.run->thread == theirs.thread && any.arrival != Launch::kOnItsWay &&
             any.arrival < round_.time;
    };
    const auto is_theirs = [&](const Launch& any) {
      return any.run->thread == theirs.thread && any.run->line == theirs.line &&
             any.arrival == Launch::kOnItsWay && any.run->code == theirs.code &&
             Origins::Locked()->IdOf(any.arguments) == theirs.arrays;
    };
    // Where runs go one at a time, theirs may be stuck behind this one. With the same data, either
    // will do.
    const auto is_alike = [&](const Launch& any) {
      return any.run->contents == launch_.run->contents && is_theirs(any);
    };
    if (catalogue_.AnyLaunch(is_alike)) return;
    const bool has_thread = Origins::Locked()->HasThread(theirs.thread);
    votes.thread_may_come = has_thread && !catalogue_.AnyLaunch(is_waiting);
    votes.run_is_launched = catalogue_.AnyLaunch(is_theirs);
    votes.needs_patience = !catalogue_.Allows(OtherThreadAt(own_)) &&
                           !catalogue_.Allows(Hash(OtherThreadThan(own_), theirs.thread));
  }

  const Launch& launch_;
  Catalogue& catalogue_;
  const RunFacts& own_;
  const Round& round_;
  const History history_;
};

}  // namespace

RunFacts RunFacts::OfCalls(const Launch& launch, const Signature& first_call) {
  RunFacts facts;
  facts.time = launch.order.time;
  facts.structure = launch.program->structure;
  facts.call =
      Hash(first_call.kind, first_call.type, first_call.op, first_call.bytes, first_call.place);
  return facts;
}

RunFacts RunFacts::Of(const Launch& launch, const void* member, const Signature& first_call) {
  RunFacts facts = OfCalls(launch, first_call);
  facts.code = launch.program->code;
  facts.function = launch.program->function;
  facts.line = launch.run->line;
  facts.thread = launch.run->thread;
  facts.count = launch.run->count;
  // The lock is open again after this statement, before the catalogue's is taken.
  facts.arrays = Origins::Locked()->IdOf(launch.arguments);
  facts.follows_skipped_run = launch.catalogue->FollowsSkippedRun(launch, member);
  return facts;
}

std::uint32_t RunFacts::DistanceTo(const RunFacts& other) const {
  return (arrays != other.arrays) << 4 | (code != other.code) << 3 | (thread != other.thread) << 2 |
         (line != other.line) << 1 |
         static_cast<int>(follows_skipped_run != other.follows_skipped_run);
}

// Each member judges member zero's run. Then all judge that of the one that differs most, as only
// a rank itself knows what else it has.
Verdict CompareRuns(const Launch& launch, const RunFacts& own, const RunFacts& first,
                    const Round& round, const Poll& poll) {
  const RunComparison comparison(launch, own, round);
  History::Finding against_first;
  Votes one = comparison.Weigh(Share(comparison.Describe(), 0, poll), against_first);
  const std::uint32_t weight = one.cause != 0                          ? 3
                               : one.knows_array + one.knows_code != 0 ? 2
                                                                       : own.DistanceTo(first) != 0;
  one.member = weight * kMembers + (kMembers - 1 - poll.activity.layout.me);
  one.patience_left = std::count_if(kPatience.begin(), kPatience.end(), [&](double each) {
    return round.waited.count() < each * poll.activity.limits.long_wait_seconds;
  });
  one.Collect(poll);

  Verdict verdict;
  verdict.member = static_cast<int>(kMembers - 1 - one.member % kMembers);
  History::Finding against_other;
  const Description second = Share(comparison.Describe(), verdict.member, poll);
  Votes other = comparison.Weigh(second, against_other);
  other.Collect(poll);

  auto cause = static_cast<Cause>(std::max(one.cause, other.cause));
  if (one.knows_code != 0 && other.knows_code != 0) cause = std::max(cause, Cause::kVersions);
  if (one.knows_array != 0 && other.knows_array != 0) cause = Cause::kArrays;
  const std::size_t sides = std::max<std::size_t>(one.thread_may_come + other.thread_may_come,
                                                  first.thread == second.facts.thread);
  if (cause != Cause::kNone) {
    verdict.meet = Verdict::Meet::kNever;
    verdict.objection = {cause,
                         against_first.array.empty() ? against_other.array : against_first.array};
  } else if (one.run_is_launched + other.run_is_launched != 0) {
    verdict.meet = Verdict::Meet::kNotYet;
  } else if (one.needs_patience + other.needs_patience != 0 &&
             one.patience_left >= kPatience.size() - sides) {
    verdict.meet = Verdict::Meet::kSoon;
  } else {
    History::AdoptIds(against_first);
    comparison.AllowDifferencesTo(first);
    comparison.AllowDifferencesTo(second.facts);
  }
  return verdict;
}

}  // namespace jaxmpi
