// The members of a group on one node, numbered from zero, as the algorithms among them see them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "xla_overlay/kernels/kernels.h"
#include "xla_overlay/shm/slots.h"

namespace jaxmpi {

// Part `index` of `bytes` cut into `parts`, on cache-line boundaries.
struct Part {
  Part(std::size_t bytes, int parts, int index) {
    const std::size_t each = RoundUp(DivideUp(bytes, parts), kCacheLine);
    offset = std::min(bytes, each * index);
    size = std::min(each, bytes - offset);
  }
  std::size_t offset, size;
};

// This member's part in a permute, as far as it stays on the node.
struct LocalPermute {
  static constexpr int kSeveral = -2;
  int source = kNobody;
  int target = kNobody;
};

struct Peers {
  Peers(Activity& activity, const Node& node, Slots& slots, Traffic& traffic);

  // Members start with different peers, so that they do not all read the same memory at once.
  template <typename Visit>
  void ForEachOther(const Visit& visit) const {
    for (int peer = me + 1; peer < size; ++peer) visit(peer);
    for (int peer = 0; peer < me; ++peer) visit(peer);
  }

  const Process& ProcessOf(int peer) const;
  bool InThisProcess(int peer) const;
  LocalPermute CountPermute(const Call& call) const;
  // Throws unless `its_target`, as the source named it, includes this member.
  void CheckSource(int source, int its_target) const;

  const Activity& activity;
  const Node& node;
  const Layout& layout;
  Slots& slots;
  Traffic& traffic;
  const int size;
  const int me;
  bool one_process = true;
  std::vector<const std::byte*> inputs;  // Room for a reduction's arguments.
};

}  // namespace jaxmpi
