// Among XLA's own collectives, a ragged all-to-all is an all-reduce of one marked array.
// python/jaxmpi/_jax/operations/ragged.py fills it with a header and the six arguments.
#pragma once

#include "xla_overlay/group/member.h"

namespace jaxmpi {

bool IsPackedRagged(const Call& call);
void PerformPackedRagged(const Call& packed, Member& member, const Run& run);

}  // namespace jaxmpi
