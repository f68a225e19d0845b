// The eigenvalues and eigenvectors of a symmetric or Hermitian matrix, by ScaLAPACK.
//
// Not by ELPA, which is up to a third faster: for a matrix of ones, or one whose entries fall off
// steeply, its eigenvectors are wrong without an error (2022.11 and 2026.02, both solvers).
#pragma once

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

// Returns LAPACK's `info`. That is positive if the results fail the check of eigh_check.h.
int Eigh(const Functions& functions, const Grid& grid, const Problem& problem,
         const Arrays& arrays);

}  // namespace jaxmpi::linalg
