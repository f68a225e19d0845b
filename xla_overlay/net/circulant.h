// Reduce-scatters and all-gathers among one member of each node, several at a time.
//
// A buffer has one part for each node. Parts travel in a circulant pattern: for any number of
// nodes that takes ceil(log2(nodes)) steps, and no member sends more than the buffer's size. Each
// part is reduced on one node alone, so that all get the same bits.
//
// The exchanges under way take their steps in turn, so every node names its messages in one order.
#pragma once

#include <cstddef>
#include <list>
#include <vector>

#include "xla_overlay/kernels/kernels.h"
#include "xla_overlay/net/link.h"

namespace jaxmpi {

class Circulant {
 public:
  enum class Goal : std::uint8_t { kReduceScatter, kAllGather, kAllReduce };

  // `members` has one of each node, and this one is the `me`th.
  Circulant(const std::vector<int>& members, int me, Link& link);

  // Part `n` starts at `cut(n)`, and the last ends at `cut(nodes)`. `in` may be `out`, and must be
  // for an all-gather. Scratch memory is as large as the buffer, so callers pass chunks.
  template <typename Cut>
  void Start(Goal goal, const std::byte* in, std::byte* out, Reducer reduce, const Cut& cut) {
    if (unused_.empty()) unused_.emplace_back().cuts.resize(size_ + 1);
    for (int node = 0; node <= size_; ++node) unused_.front().cuts[node] = cut(node);
    Start(goal, in, out, reduce);
  }
  // Does nothing if none is under way. All that are must have one goal.
  void FinishOldest();

  int MemberAt(int distance) const { return members_[(me_ + size_ + distance) % size_]; }

 private:
  struct Exchange {
    const std::byte* in = nullptr;
    std::byte* out = nullptr;
    Reducer reduce = nullptr;
    int step = 0, end = 0;  // The halving steps come first, and then the gathering ones.
    std::vector<std::size_t> cuts;
    std::vector<std::byte> scratch;
  };

  void Start(Goal goal, const std::byte* in, std::byte* out, Reducer reduce);
  template <typename Visit>
  void ForEachRun(const Exchange& exchange, int first_part, int parts, const Visit& visit) const;
  void BeginStep(Exchange& exchange);
  void Combine(Exchange& exchange) const;

  const std::vector<int>& members_;
  Link& link_;
  const int size_;
  const int me_;
  std::vector<int> held_;  // Parts before each halving step: nodes, ceil(nodes / 2), ..., 1.
  int halvings_ = 0;
  std::list<Exchange> under_way_;  // In the order of their steps on the link.
  std::list<Exchange> unused_;
};

}  // namespace jaxmpi
