// The SVD of a finite matrix that is not wide, in the steps of LAPACK's gesdd.
//
// ScaLAPACK reduces the matrix to a bidiagonal one, bidiagonal.h solves that, and ScaLAPACK turns
// the vectors back. Its own p?gesvd uses QR iteration for the second step, which is far slower.
#pragma once

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

// Returns LAPACK's `info`. All processes get the same singular values.
int Svd(const Functions& functions, const Grid& grid, const Problem& problem, const Arrays& arrays);

}  // namespace jaxmpi::linalg
