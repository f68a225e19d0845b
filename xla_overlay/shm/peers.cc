#include "xla_overlay/shm/peers.h"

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

LocalPermute Peers::CountPermute(const Call& call) const {
  const auto is_peer = [&](int member) {
    return member != kNobody && member != layout.me && layout.IsLocal(member);
  };
  LocalPermute local;
  if (is_peer(call.source)) {
    local.source = layout.LocalIndex(call.source);
    traffic.bytes += call.bytes;
  }
  for (std::size_t i = 0; i < call.target_count; ++i) {
    const int target = static_cast<int>(call.targets[i]);
    if (!is_peer(target)) continue;
    local.target = local.target == kNobody ? layout.LocalIndex(target) : LocalPermute::kSeveral;
    traffic.bytes += call.bytes;
  }
  return local;
}

void Peers::CheckSource(int source, int its_target) const {
  if (its_target == me || its_target == LocalPermute::kSeveral) return;
  Throw("ranks disagree: this one expects a block from rank ", ProcessOf(source).rank,
        ", whose permute sends it none; every rank must pass the same pairs");
}

}  // namespace jaxmpi
