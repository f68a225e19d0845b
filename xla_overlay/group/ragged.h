// lax.ragged_all_to_all, which XLA's CPU runtime lacks.
#pragma once

#include <cstddef>
#include <functional>

#include "xla_overlay/net/link.h"
#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

Call CallFor(const Ragged& arguments, std::uint32_t place);

// The members first tell each other what they send, by `all_to_all`. Only the pieces follow.
// `link` may be null on one node.
void ExchangePieces(const Call& ragged, Peers& peers, Link* link,
                    const std::function<void(const Call&)>& all_to_all);

}  // namespace jaxmpi
