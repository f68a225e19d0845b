// lax.ragged_all_to_all, which XLA's CPU runtime lacks.
//
// python/jaxmpi/_jax/ragged.py hands it to XLA as an all-reduce of one array, the carrier. That has
// a header, four tables of offsets and sizes, the operand, and the output.
#pragma once

#include <cstddef>
#include <functional>

#include "xla_overlay/net/link.h"
#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

bool HasCarriersMark(const Call& all_reduce);
inline bool IsCarrier(const Call& call) {
  return call.op == Op::kProduct && call.kind == Kind::kAllReduce && HasCarriersMark(call);
}

// The call of kind kRagged that a carrier stands for.
Call RaggedCallOf(const Call& carrier, std::size_t members);

// The members first tell each other what they send, by `all_to_all`. Only the pieces follow.
// `link` may be null on one node.
void ExchangePieces(const Call& ragged, Peers& peers, Link* link,
                    const std::function<void(const Call&)>& all_to_all);

}  // namespace jaxmpi
