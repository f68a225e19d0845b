// An all-to-all of a whole array, along any of its axes.
#pragma once

#include <cstddef>

#include "xla_overlay/group/member.h"

namespace jaxmpi {

// The array and the result are `rows` rows, each of which has one piece for every member. So the
// axes before the one that is split count as rows. `whole.bytes` is of all rows together.
// With several rows, the result may take the array's place.
void AllToAllOfRows(const Call& whole, std::size_t rows, Member& member, const Run& run,
                    const Tuning& tuning);

}  // namespace jaxmpi
