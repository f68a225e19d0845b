#include "xla_overlay/linalg/on_root.h"

#include <vector>

namespace jaxmpi::linalg {
namespace {

constexpr std::size_t kMostBytesOnRoot = std::size_t{1} << 30;

std::size_t MatrixBytes(const Problem& problem) {
  return problem.matrix_rows() * problem.matrix_columns() * problem.entry_bytes();
}

std::size_t RightHandSideBytes(const Problem& problem) {
  if (problem.routine != kTriangularSolve) return 0;
  return problem.rows * problem.columns * problem.entry_bytes();
}

// Each process gets the pivots of its own rows.
void ScatterPivots(const Grid& grid, const LocalMatrix& matrix, std::vector<int>& all, int* own) {
  grid.Broadcast(all.data(), all.size() * sizeof(int));
  for (std::int64_t row = 0; row < matrix.rows(); ++row)
    own[row] = all[matrix.row_share.ToGlobal(row)];
}

}  // namespace

bool FitsOnRoot(const Problem& problem) {
  return MatrixBytes(problem) + RightHandSideBytes(problem) <= kMostBytesOnRoot;
}

int SolveOnRoot(const Grid& grid, const Problem& problem, const Arrays& arrays,
                const SerialSolver& lapack) {
  const LocalMatrix matrix = grid.Matrix(problem, arrays.matrix);
  std::vector<std::byte> whole(grid.is_root() ? MatrixBytes(problem) : 0);
  const auto solve = [&](void* other) {
    const Arrays on_root{whole.data(), static_cast<std::byte*>(other), arrays.values};
    int info = grid.is_root() ? lapack(on_root) : 0;
    grid.Broadcast(&info, sizeof info);
    return info;
  };
  grid.Gather(matrix, whole.data());

  int info = 0;
  if (problem.routine == kCholesky) {
    info = solve(nullptr);
    grid.Scatter(matrix, whole.data());
  } else if (problem.routine == kLu) {
    std::vector<int> pivots(problem.order);
    info = solve(pivots.data());
    grid.Scatter(matrix, whole.data());
    ScatterPivots(grid, matrix, pivots, reinterpret_cast<int*>(arrays.other));
  } else if (problem.routine == kEigh) {
    info = solve(nullptr);
    grid.Scatter(grid.Matrix(problem, arrays.other), whole.data());
    grid.Broadcast(arrays.values, problem.order * problem.real_bytes());
  } else if (problem.routine == kQr || problem.routine == kFormQ) {
    const LocalMatrix taus = grid.Taus(problem, arrays.other);
    std::vector<std::byte> whole_taus(problem.order * problem.entry_bytes());
    if (problem.routine == kFormQ) grid.Gather(taus, whole_taus.data());
    info = solve(whole_taus.data());
    grid.Scatter(matrix, whole.data());
    if (problem.routine == kQr) grid.Scatter(taus, whole_taus.data());
  } else {
    const LocalMatrix other = grid.RightHandSide(problem, arrays.other);
    std::vector<std::byte> whole_other(grid.is_root() ? RightHandSideBytes(problem) : 0);
    grid.Gather(other, whole_other.data());
    info = solve(whole_other.data());
    grid.Scatter(other, whole_other.data());
  }
  return info;
}

}  // namespace jaxmpi::linalg
