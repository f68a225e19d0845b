// Solves a problem on one process, with the LAPACK and BLAS that JAX uses on one device.
//
// How far a NaN or an infinity spreads depends on the order of the operations, and on which zeros
// a library skips. So only the same library gives the same values.
#pragma once

#include <functional>

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

// Solves the problem on whole arrays, and returns `info`. Eigenvectors take the matrix's place.
using SerialSolver = std::function<int(const Arrays&)>;

// The root holds the whole operands on its heap, so their size is limited.
bool FitsOnRoot(const Problem& problem);

// Takes and gives the arrays as ScaLAPACK does. All processes call it, and get LAPACK's `info`.
int SolveOnRoot(const Grid& grid, const Problem& problem, const Arrays& arrays,
                const SerialSolver& lapack);

}  // namespace jaxmpi::linalg
