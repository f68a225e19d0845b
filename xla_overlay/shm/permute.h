// The part of a permute that stays on one node. A member waits only for its source and its target,
// so a halo exchange is no barrier.
//
// Each sender chooses whether its target reads its array directly. Both ways take the same number
// of steps, so nobody else needs to know.
#pragma once

#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

// `may_go_direct` must be the same on all members. Returns the time taken, less the wait for the
// source to arrive, if it is true.
Seconds PermuteOnNode(Peers& peers, const Call& call, std::size_t chunk_bytes, bool may_go_direct,
                      bool goes_direct);

}  // namespace jaxmpi
