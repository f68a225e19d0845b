#include "xla_overlay/linalg/screening.h"

#include <cmath>
#include <limits>

namespace jaxmpi::linalg {
namespace {

// It has no early exit, so that it is vectorised. A NaN is within no limit.
template <typename Real>
bool IsWithin(Real limit, const Real* first, const Real* end) {
  Real found = 0;
  for (const Real* at = first; at < end; ++at) found = std::abs(*at) <= limit ? found : 1;
  return found == 0;
}

// Whether each number that the routine reads is finite, even when multiplied by `headroom`.
template <typename Real>
bool StaysFinite(const Problem& problem, const Grid& grid, const Arrays& arrays, Real headroom) {
  const Real limit = std::numeric_limits<Real>::max() / headroom;
  const auto is_within = [&](const LocalMatrix& matrix, std::int64_t triangle) {
    const std::int64_t parts = problem.is_complex() ? 2 : 1,
                       skipped = problem.diagonal == 'U' || problem.routine == kFormQ;
    for (std::int64_t column = 0; column < matrix.columns(); ++column) {
      const std::int64_t diagonal = matrix.column_share.ToGlobal(column);
      const std::int64_t first = triangle == 'L' ? diagonal + skipped : 0;
      const std::int64_t end = triangle == 'U' ? diagonal + 1 - skipped : matrix.global_rows;
      const Real* const top = matrix.column<Real>(column);
      if (!IsWithin(limit, top + parts * matrix.row_share.CountBefore(first),
                    top + parts * matrix.row_share.CountBefore(end))) {
        return false;
      }
    }
    return true;
  };
  if (problem.routine == kFormQ) {
    const LocalMatrix matrix = grid.Matrix(problem, arrays.matrix);
    return is_within(matrix.Corner(problem.rows, problem.order), 'L') &&
           is_within(grid.Taus(problem, arrays.other), ' ');
  }
  return is_within(grid.Matrix(problem, arrays.matrix), problem.triangle) &&
         (problem.routine != kTriangularSolve ||
          is_within(grid.RightHandSide(problem, arrays.other), ' '));
}

template <typename Real>
bool DividesByZero(const Problem& problem, const LocalMatrix& matrix) {
  if (problem.routine != kTriangularSolve || problem.diagonal == 'U') return false;
  const std::int64_t parts = problem.is_complex() ? 2 : 1;
  for (std::int64_t column = 0; column < matrix.columns(); ++column) {
    const std::int64_t diagonal = matrix.column_share.ToGlobal(column);
    const std::int64_t row = matrix.row_share.CountBefore(diagonal);
    if (matrix.row_share.ToGlobal(row) != diagonal) continue;
    const Real* const entry = matrix.column<Real>(column) + parts * row;
    if (IsWithin<Real>(0, entry, entry + parts)) return true;
  }
  return false;
}

template <typename Real>
bool HasBad(const Problem& problem, const Grid& grid, const Arrays& arrays) {
  // A QR multiplies by the reciprocal of a norm, and XLA's threads flush tiny numbers to zero.
  const Real margin = problem.routine == kQr ? std::numeric_limits<Real>::epsilon() : 1;
  return !StaysFinite<Real>(problem, grid, arrays, 2 * problem.matrix_rows() / margin) ||
         DividesByZero<Real>(problem, grid.Matrix(problem, arrays.matrix));
}

}  // namespace

bool IsFinite(const Problem& problem, const Grid& grid, const Arrays& arrays) {
  return problem.is_double() ? StaysFinite<double>(problem, grid, arrays, 1)
                             : StaysFinite<float>(problem, grid, arrays, 1);
}

bool HasBadNumbers(const Problem& problem, const Grid& grid, const Arrays& arrays) {
  return problem.is_double() ? HasBad<double>(problem, grid, arrays)
                             : HasBad<float>(problem, grid, arrays);
}

}  // namespace jaxmpi::linalg
