#include "xla_overlay/linalg/on_root.h"

#include <vector>

namespace jaxmpi::linalg {
namespace {

constexpr std::size_t kMostBytesOnRoot = std::size_t{1} << 30;

std::size_t MatrixBytes(const Problem& problem) {
  return problem.order * problem.order * problem.entry_bytes();
}

std::size_t RightHandSideBytes(const Problem& problem) {
  if (problem.routine != kTriangularSolve) return 0;
  return problem.rows * problem.columns * problem.entry_bytes();
}

// The eigenvectors take the matrix's place. The workspaces have LAPACK's least sizes, as in JAX.
int LapackEigh(const Functions& functions, const Problem& problem, const Arrays& whole) {
  const int order = problem.order, square = order * order;
  const int work_size = problem.is_complex() ? 1 + 2 * order + square : 1 + 6 * order + 2 * square;
  const int real_size = problem.is_complex() ? 1 + 5 * order + 2 * square : 0;
  const int integer_size = 3 + 5 * order;
  std::vector<std::byte> work(work_size * problem.entry_bytes());
  std::vector<std::byte> reals(real_size * problem.real_bytes());
  std::vector<int> integers(integer_size);
  int info = 0;
  const auto call = [&](auto... real_work) {
    functions.Call(problem.name(), "V", Letter(problem.triangle), &order, whole.matrix, &order,
                   whole.values, work.data(), &work_size, real_work..., integers.data(),
                   &integer_size, &info);
  };
  problem.is_complex() ? call(reals.data(), &real_size) : call();
  return info;
}

int CallLapack(const Functions& functions, const Problem& problem, const Arrays& whole) {
  if (problem.routine == kEigh) return LapackEigh(functions, problem, whole);
  const int order = problem.order, rows = problem.rows, columns = problem.columns;
  int info = 0;
  if (problem.routine == kCholesky) {
    functions.Call(problem.name(), Letter(problem.triangle), &order, whole.matrix, &order, &info);
  } else if (problem.routine == kLu) {
    functions.Call(problem.name(), &order, &order, whole.matrix, &order, whole.other, &info);
  } else {
    functions.Call(problem.name(), Letter(problem.side), Letter(problem.triangle),
                   Letter(problem.transpose), Letter(problem.diagonal), &rows, &columns,
                   problem.one(), whole.matrix, &order, whole.other, &rows);
  }
  return info;
}

// Each process gets those of its own rows.
void ScatterPivots(const Grid& grid, const LocalMatrix& matrix, std::vector<int>& all, int* own) {
  grid.Broadcast(all.data(), all.size() * sizeof(int));
  for (std::int64_t row = 0; row < matrix.rows(); ++row)
    own[row] = all[matrix.row_share.ToGlobal(row)];
}

}  // namespace

bool FitsOnRoot(const Problem& problem) {
  return MatrixBytes(problem) + RightHandSideBytes(problem) <= kMostBytesOnRoot;
}

int SolveOnRoot(const Functions& functions, const Grid& grid, const Problem& problem,
                const Arrays& arrays) {
  const LocalMatrix matrix = grid.Square(problem, arrays.matrix);
  std::vector<std::byte> whole(grid.is_root() ? MatrixBytes(problem) : 0);
  const auto solve = [&](void* other) {
    const Arrays on_root{whole.data(), static_cast<std::byte*>(other), arrays.values};
    int info = grid.is_root() ? CallLapack(functions, problem, on_root) : 0;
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
    grid.Scatter(grid.Square(problem, arrays.other), whole.data());
    grid.Broadcast(arrays.values, problem.order * problem.real_bytes());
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
