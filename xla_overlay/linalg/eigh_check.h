// Checks that eigenvalues W and eigenvectors V are those of the matrix A.
//
// ScaLAPACK 2.2 does not report a failure to converge: p?stedc overwrites its status, and p?heevd
// drops it. So we test that V W V* x = A x and V V* x = x, for one vector x of random signs. That
// costs a few passes over the matrix, and two sums of vectors.
#pragma once

#include <complex>
#include <vector>

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

class EighCheck {
 public:
  // Before the routine, which overwrites the matrix.
  EighCheck(const Grid& grid, const Problem& problem, const Arrays& arrays);

  // After it, on all processes together.
  bool Passes() const;

 private:
  using Vector = std::vector<std::complex<double>>;

  template <typename Entry>
  void MultiplyByMatrix();
  template <typename Entry>
  bool PassesAs() const;
  void Sum(Vector& vector) const;

  const Grid& grid_;
  const Problem& problem_;
  const Arrays& arrays_;
  std::vector<double> signs_;  // x
  Vector product_;             // This process's term of A x.
};

}  // namespace jaxmpi::linalg
