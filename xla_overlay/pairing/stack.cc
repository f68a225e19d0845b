#include "xla_overlay/pairing/stack.h"

#include <algorithm>
#include <set>
#include <utility>

namespace jaxmpi {
namespace {

struct Paths {
  bool arrives = false, misses = false;
};

// A path goes round a loop that holds `to` only with `may_repeat`, and only once.
Paths Walk(const std::vector<Function::Jump>& jumps, int from, int to, bool may_repeat) {
  Paths paths;
  std::set<std::pair<int, bool>> seen;
  std::vector<std::pair<int, bool>> starts{{from, false}};
  while (!starts.empty()) {
    const auto [start, has_repeated] = starts.back();
    starts.pop_back();
    if (!seen.emplace(start, has_repeated).second) continue;
    const auto jump = std::lower_bound(jumps.begin(), jumps.end(), start,
                                       [](const auto& each, int at) { return each.offset < at; });
    if (jump == jumps.end()) continue;
    if (start <= to && to <= jump->offset) {
      paths.arrives = true;
      continue;
    }
    if (jump->is_conditional) starts.emplace_back(jump->offset + 1, has_repeated);
    if (jump->target < 0) {
      paths.misses |= jump->target == Function::kReturn;
    } else if (jump->target > jump->offset) {
      const bool skips_turn = has_repeated && jump->leaves_for_loop && to < jump->target;
      if (!skips_turn) starts.emplace_back(jump->target, has_repeated);
    } else if (to < jump->target || jump->last_of_loop < to) {
      starts.emplace_back(jump->target, has_repeated);
    } else if (may_repeat && !has_repeated && to < from && from <= jump->last_of_loop) {
      starts.emplace_back(jump->target, true);
    } else {
      paths.misses = true;
    }
  }
  return paths;
}

}  // namespace

bool Function::MayReach(int from, int to) const {
  return Walk(jumps, from, to, /*may_repeat=*/false).arrives;
}

bool Function::MustReach(int from, int to) const {
  const Paths paths = Walk(jumps, from, to, /*may_repeat=*/true);
  return paths.arrives && !paths.misses;
}

Stack::Relation Stack::To(const std::vector<Position>& theirs) const {
  const auto is_same = [](const Position& a, const Position& b) { return a.digest == b.digest; };
  const auto [own, other] =
      std::mismatch(positions.begin(), positions.end(), theirs.begin(), theirs.end(), is_same);
  if (own == positions.end() || other == theirs.end()) return Relation::kSame;
  if (own->function != other->function) {
    return is_same(positions.back(), theirs.back()) ? Relation::kSame : Relation::kUnknown;
  }
  const Function& function = *functions[own - positions.begin()];
  if (function.MustReach(own->offset, other->offset) &&
      std::none_of(other + 1, theirs.end(), [](auto& inner) { return inner.is_conditional; })) {
    return Relation::kBefore;
  }
  const auto [first, second] = std::minmax(own->offset, other->offset);
  return function.MayReach(first, second) ? Relation::kUnknown : Relation::kArms;
}

}  // namespace jaxmpi
