// The members of a group on one node, numbered from zero, as the algorithms among them see them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "xla_overlay/kernels/kernels.h"
#include "xla_overlay/shm/slots.h"

namespace jaxmpi {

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
  // Copies from the peer's own memory. `copy` is for a peer in this process.
  void Read(std::byte* to, int peer, const std::byte* from, std::size_t bytes, Copier copy) const;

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
