#include "xla_overlay/shm/peers.h"

#include <cerrno>
#include <cstring>

#include "xla_overlay/base/error.h"

namespace jaxmpi {

Peers::Peers(Activity& activity, const Node& node, Slots& slots, Traffic& traffic)
    : activity(activity),
      node(node),
      layout(activity.layout),
      slots(slots),
      traffic(traffic),
      size(slots.size()),
      me(slots.me()),
      inputs(size) {
  for (int peer = 0; peer < size; ++peer) one_process = one_process && InThisProcess(peer);
}

const Process& Peers::ProcessOf(int peer) const { return activity.ProcessOf(layout.local[peer]); }

bool Peers::InThisProcess(int peer) const { return &ProcessOf(peer) == &ProcessOf(me); }

void Peers::Read(std::byte* to, int peer, const std::byte* from, std::size_t bytes,
                 Copier copy) const {
  if (InThisProcess(peer)) return copy(to, from, bytes);
  const Process& owner = ProcessOf(peer);
  if (!CopyFromProcess(to, owner.pid, reinterpret_cast<std::uintptr_t>(from), bytes)) {
    Throw("cannot read the memory of rank ", owner.rank, ": ", std::strerror(errno));
  }
}

}  // namespace jaxmpi
