#include "xla_overlay/pairing/program_check.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/hash.h"

namespace jaxmpi {
namespace {

using Words = std::vector<std::uint64_t>;

enum Fact : std::uint8_t {
  kNarrowed,
  kCombined,
  kSwapped,
  kCollectives,
  kScattered,
  kEarly,
  kSharedConstants,
  kFellBack,
  kFirstSequence
};

constexpr std::size_t kMostCollectivesCompared = 4096;
constexpr const char* kTraceAlike =
    "Trace the same code on every rank: pass what differs as an argument, and choose inside the "
    "callback which rank prints";

struct Difference {
  int rank;
  std::string text;
};

// The first member whose text is not this one's.
Difference FindOther(const std::string& text, const Poll& poll) {
  using Text = std::array<char, 160>;
  Text own{};
  text.copy(own.data(), own.size() - 1);
  std::vector<Text> all(poll.activity.layout.size());
  Call call{{Kind::kAllGather, Type::kBytes, Op::kSum, sizeof own}};
  call.send = reinterpret_cast<const std::byte*>(own.data());
  call.recv = reinterpret_cast<std::byte*>(all.data());
  poll.perform(call);
  const auto other = std::find_if(all.begin(), all.end() - 1, [&](Text& t) { return t != own; });
  return {poll.activity.ProcessOf(static_cast<int>(other - all.begin())).rank, other->data()};
}

[[noreturn]] void ExplainOtherCalls(const Program& program, const Poll& poll) {
  std::vector<std::string> calls = program.collectives;
  calls.resize(kMostCollectivesCompared, "no collective");
  Words hashes(calls.size());
  std::transform(calls.begin(), calls.end(), hashes.begin(), HashText);
  const std::vector<bool> same = poll.AreSame(hashes);
  const auto first = std::find(same.begin(), same.end(), false) - same.begin();
  const std::string own = first < static_cast<std::ptrdiff_t>(calls.size())
                              ? calls[first]
                              : Join(program.collectives.size(), " collectives");
  const Difference other = FindOther(own, poll);
  Throw("ranks disagree in ", program.name, ": where rank ", poll.activity.roster.rank(), " has ",
        own, ", rank ", other.rank, " has ", other.text,
        ". Every rank must compile the same collectives; look for a shape, a constant or a branch "
        "that depends on the rank. A `jax.debug.print` on one rank can need a collective: put the "
        "condition into the function of a `jax.debug.callback`");
}

[[noreturn]] void ExplainFallback(const Program& program, const Poll& poll) {
  const int own = poll.activity.roster.rank();
  const int other = FindOther(Join(program.fell_back), poll).rank;
  Throw("ranks disagree in ", program.name, ": rank ", program.fell_back ? own : other,
        " failed to move its operations to the shards, and has said why, but rank ",
        program.fell_back ? other : own,
        " did not fail. Run the job with JAXMPI_TUNE=sharded_operations=off");
}

[[noreturn]] void ExplainOtherConstants(const Program& program, const Poll& poll) {
  Throw("ranks disagree in ", program.name, ": a constant or a step differs between rank ",
        poll.activity.roster.rank(), " and rank ",
        FindOther(Join(program.shared_constants), poll).rank, ". ", kRanksShareTheWork);
}

}  // namespace

Differences ComparePrograms(const Program& program, const Poll& poll) {
  Words words{program.narrowed,  program.combined, program.swapped,          0,
              program.scattered, program.early,    program.shared_constants, program.fell_back};
  for (const std::string& call : program.collectives) {
    words[kCollectives] = Hash(words[kCollectives], HashText(call));
  }
  for (const auto& [as_set, in_order] : program.sequences)
    words.insert(words.end(), {as_set, in_order});

  const std::vector<bool> same = poll.AreSame(words);
  if (!same[kFellBack]) ExplainFallback(program, poll);
  if (!same[kCollectives]) ExplainOtherCalls(program, poll);
  if (!same[kSharedConstants]) ExplainOtherConstants(program, poll);
  const auto refuse = [&](std::size_t word, const char* how) {
    Throw("ranks disagree in ", program.name, ": rank ", poll.activity.roster.rank(), " and rank ",
          FindOther(Join(words[word]), poll).rank, " have compiled it differently, and ", how, ". ",
          kTraceAlike);
  };
  for (std::size_t sequence = kFirstSequence; sequence < words.size(); sequence += 2) {
    if (same[sequence] && !same[sequence + 1]) {
      refuse(sequence + 1, "XLA has put its collectives in another order on each");
    }
  }
  if (!same[kSwapped] && !same.back()) refuse(kSwapped, "one would send a product transposed");
  return {!same[kNarrowed], !same[kCombined], !same[kScattered], !same[kEarly]};
}

}  // namespace jaxmpi
