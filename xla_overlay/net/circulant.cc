#include "xla_overlay/net/circulant.h"

#include <algorithm>

#include "xla_overlay/kernels/copy.h"

namespace jaxmpi {

Circulant::Circulant(const std::vector<int>& members, int me, Link& link)
    : members_(members),
      link_(link),
      size_(static_cast<int>(members.size())),
      me_(me),
      held_{size_} {
  for (; held_.back() > 1; ++halvings_) held_.push_back((held_.back() + 1) / 2);
}

// Parts that wrap around the end of the buffer make two runs.
template <typename Visit>
void Circulant::ForEachRun(const Exchange& exchange, int first_part, int parts,
                           const Visit& visit) const {
  const std::vector<std::size_t>& cuts = exchange.cuts;
  const int first = first_part % size_;
  const int end = std::min(first + parts, size_);
  visit(cuts[first], cuts[end] - cuts[first]);
  if (first + parts > size_) visit(0, cuts[first + parts - size_]);
}

void Circulant::Start(Goal goal, const std::byte* in, std::byte* out, Reducer reduce) {
  under_way_.splice(under_way_.end(), unused_, unused_.begin());
  Exchange& exchange = under_way_.back();
  exchange.in = in;
  exchange.out = out;
  exchange.reduce = reduce;
  exchange.step = goal == Goal::kAllGather ? halvings_ : 0;
  exchange.end = goal == Goal::kReduceScatter ? halvings_ : 2 * halvings_;
  if (goal != Goal::kAllGather && exchange.scratch.size() < exchange.cuts[size_]) {
    exchange.scratch.resize(exchange.cuts[size_]);
  }
  BeginStep(exchange);
}

// A member holds the parts from its own on. A halving step passes on the far half of its partial
// results, and a gathering step is the reverse of one.
void Circulant::BeginStep(Exchange& exchange) {
  const bool halves = exchange.step < halvings_;
  const int level = halves ? exchange.step : 2 * halvings_ - 1 - exchange.step;
  const int kept = held_[level + 1];
  const int moved = held_[level] - kept;
  const int distance = halves ? kept : -kept;
  std::byte* const to = halves ? exchange.scratch.data() : exchange.out;
  ForEachRun(exchange, halves ? me_ + kept : me_, moved, [&](std::size_t at, std::size_t bytes) {
    link_.Send(MemberAt(distance), exchange.in + at, bytes);
  });
  ForEachRun(exchange, halves ? me_ : me_ + kept, moved, [&](std::size_t at, std::size_t bytes) {
    link_.Receive(MemberAt(-distance), to + at, bytes);
  });
  link_.EndStep();
}

void Circulant::Combine(Exchange& exchange) const {
  const int kept = held_[exchange.step + 1];
  const int moved = held_[exchange.step] - kept;
  ForEachRun(exchange, me_, moved, [&](std::size_t at, std::size_t bytes) {
    const std::byte* inputs[] = {exchange.in + at, exchange.scratch.data() + at};
    exchange.reduce(exchange.out + at, inputs, 2, bytes);
  });
  ForEachRun(exchange, me_ + moved, kept - moved, [&](std::size_t at, std::size_t bytes) {
    Copy(exchange.out + at, exchange.in + at, bytes);
  });
  exchange.in = exchange.out;
}

void Circulant::FinishOldest() {
  while (!under_way_.empty()) {
    Exchange& exchange = under_way_.front();
    link_.FinishOldestStep();
    if (exchange.step < halvings_) Combine(exchange);
    if (++exchange.step == exchange.end) {
      return unused_.splice(unused_.begin(), under_way_, under_way_.begin());
    }
    BeginStep(exchange);
    under_way_.splice(under_way_.end(), under_way_, under_way_.begin());
  }
}

}  // namespace jaxmpi
