// Looks for bad numbers in this process's part of the operands. What the routine does not read,
// such as the other triangle, is passed over.
#pragma once

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

bool IsFinite(const Problem& problem, const Grid& grid, const Arrays& arrays);

// Also if a number is so large that a sum over a row might overflow, or if the routine would
// divide by a zero on the diagonal.
bool HasBadNumbers(const Problem& problem, const Grid& grid, const Arrays& arrays);

}  // namespace jaxmpi::linalg
