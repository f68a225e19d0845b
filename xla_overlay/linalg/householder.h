// ScaLAPACK's routines that make and apply Householder reflectors. Each returns LAPACK's `info`.
//
// The factors of the reflectors, `taus`, have an entry for each local column of their matrix. Those
// of the reflectors from the right have one for each local row.
#pragma once

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

class Householder {
 public:
  Householder(const Functions& functions, const Grid& grid, const Problem& problem)
      : functions_(functions), grid_(grid), problem_(problem) {}

  // Leaves R in the matrix, with the reflectors below it.
  int Qr(const LocalMatrix& matrix, std::byte* taus) const;
  // Overwrites the matrix with the product of its first `count` reflectors.
  int FormQ(const LocalMatrix& matrix, int count, const std::byte* taus) const;
  // other = Q other
  int ApplyQ(const LocalMatrix& matrix, const std::byte* taus, const LocalMatrix& other) const;

  // Leaves the real, upper bidiagonal B of A = Q B P* in a matrix that is not wide. The reflectors
  // of Q are below it, as after `Qr`, and those of P above.
  int Bidiagonalize(const LocalMatrix& matrix, std::byte* left_taus, std::byte* right_taus) const;
  // other = other P*
  int ApplyP(const LocalMatrix& matrix, const std::byte* taus, const LocalMatrix& other) const;

 private:
  // `call` takes the workspace, its size and `info`. `largest` is the routine's largest matrix.
  template <typename Call>
  int WithWorkspace(const LocalMatrix& largest, const Call& call) const;

  const Functions& functions_;
  const Grid& grid_;
  const Problem& problem_;
};

}  // namespace jaxmpi::linalg
