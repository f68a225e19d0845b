#include "xla_overlay/group/introduction.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

using Words = std::vector<std::uint64_t>;
using Perform = std::function<void(const Call&)>;

enum Word : std::uint8_t {
  kDigest,
  kNarrowed,
  kCombined,
  kCount,
  kCollectives,
  kScattered,
  kEarly,
  kFirstClue
};

constexpr std::size_t kMostCollectivesCompared = 4096;

std::uint64_t Hash(const std::string& text, std::uint64_t seed = 0) {
  GroupKey key{seed, seed};
  for (const char letter : text) key = key.With(letter);
  return key.low;
}

// Which words are the same on all members: those whose maximum is their minimum.
std::vector<bool> Compare(const Words& own, const Perform& perform) {
  Words most = own;
  for (const std::uint64_t word : own) most.push_back(~word);
  Call call{{Kind::kAllReduce, Type::kUint64, Op::kMax, most.size() * sizeof(std::uint64_t)}};
  call.send = call.recv = reinterpret_cast<std::byte*>(most.data());
  perform(call);
  std::vector<bool> same(own.size());
  for (std::size_t i = 0; i < own.size(); ++i) same[i] = most[i] == ~most[own.size() + i];
  return same;
}

struct Difference {
  int rank;
  std::string text;
};

// The first member whose text is not this one's.
Difference FindOther(const Activity& activity, const std::string& text, const Perform& perform) {
  using Text = std::array<char, 160>;
  Text own{};
  text.copy(own.data(), own.size() - 1);
  std::vector<Text> all(activity.layout.size());
  Call call{{Kind::kAllGather, Type::kBytes, Op::kSum, sizeof own}};
  call.send = reinterpret_cast<const std::byte*>(own.data());
  call.recv = reinterpret_cast<std::byte*>(all.data());
  perform(call);
  const auto other = std::find_if(all.begin(), all.end() - 1, [&](Text& t) { return t != own; });
  return {activity.ProcessOf(static_cast<int>(other - all.begin())).rank, other->data()};
}

[[noreturn]] void ExplainOtherCalls(const Activity& activity, const Perform& perform) {
  const ProgramFacts& facts = activity.run.program->facts;
  std::vector<std::string> calls = facts.collectives;
  calls.resize(kMostCollectivesCompared, "no collective");
  Words hashes(calls.size());
  std::transform(calls.begin(), calls.end(), hashes.begin(), [](auto& call) { return Hash(call); });
  const std::vector<bool> same = Compare(hashes, perform);
  const auto first = std::find(same.begin(), same.end(), false) - same.begin();
  const std::string own = first < static_cast<std::ptrdiff_t>(calls.size())
                              ? calls[first]
                              : Join(facts.collectives.size(), " collectives");
  const Difference other = FindOther(activity, own, perform);
  Throw("ranks disagree in ", facts.name, ": where rank ", activity.roster.rank(), " has ", own,
        ", rank ", other.rank, " has ", other.text,
        ". Every rank must compile the same collectives; look for a shape, a constant or a branch "
        "that depends on the rank");
}

}  // namespace

Differences Introduce(const Activity& activity, const Perform& perform) {
  Program& program = *activity.run.program;
  const ProgramFacts& facts = program.facts;
  Words words{facts.digest, facts.narrowed, facts.combined, facts.collectives.size(), 0, 0, 0};
  for (const auto& product : facts.early_products) {
    words[kEarly] = Hash(Join(facts.early_all_reduce, " ", product.second), words[kEarly]);
  }
  for (const auto& [length, members] : facts.scattered) {
    words[kScattered] = Hash(Join(length, " ", members), words[kScattered]);
  }
  for (const std::string& call : facts.collectives) {
    words[kCollectives] = Hash(call, words[kCollectives]);
  }
  for (const auto& [as_set, in_order] : facts.clues) words.insert(words.end(), {as_set, in_order});

  const std::vector<bool> same = Compare(words, perform);
  if (!same[kDigest]) program.family.differs = true;
  if (!same[kCount] || !same[kCollectives]) ExplainOtherCalls(activity, perform);
  for (std::size_t clue = kFirstClue; clue < words.size(); clue += 2) {
    if (!same[clue] || same[clue + 1]) continue;
    const int other = FindOther(activity, Join(words[clue + 1]), perform).rank;
    Throw("ranks disagree in ", facts.name, ": rank ", activity.roster.rank(), " and rank ", other,
          " have compiled it differently, and XLA has put its collectives in another order on "
          "each. Trace the same code on every rank: pass what differs as an argument, and choose "
          "by `lax.cond` which rank prints");
  }
  return {!same[kNarrowed], !same[kCombined], !same[kScattered], !same[kEarly]};
}

}  // namespace jaxmpi
