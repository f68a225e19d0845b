// Solves a problem on one process, with the LAPACK and BLAS that JAX uses on one device.
//
// How far a NaN or an infinity spreads depends on the order of the operations, and on which zeros
// a library skips. So only the same library gives the same values.
#pragma once

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

// The root holds the whole operands on its heap, so their size is limited.
bool FitsOnRoot(const Problem& problem);

// Takes and gives the arrays as ScaLAPACK does. All processes call it, and get LAPACK's `info`.
int SolveOnRoot(const Functions& functions, const Grid& grid, const Problem& problem,
                const Arrays& arrays);

}  // namespace jaxmpi::linalg
