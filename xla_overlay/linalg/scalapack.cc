#include "xla_overlay/linalg/scalapack.h"

#include "xla_overlay/base/error.h"
#include "xla_overlay/linalg/eigh.h"
#include "xla_overlay/linalg/householder.h"
#include "xla_overlay/linalg/screening.h"
#include "xla_overlay/linalg/svd.h"

namespace jaxmpi::linalg {
namespace {

constexpr int kNoResult = -1;

// While it lives, MKL starts no threads for this one. Other users of MKL keep theirs.
class OneMklThread {
 public:
  explicit OneMklThread(const Functions& functions) : functions_(functions), before_(Set(1)) {}
  ~OneMklThread() { Set(before_); }

 private:
  int Set(int threads) const {
    constexpr const char* kName = "MKL_Set_Num_Threads_Local";
    return functions_.Has(kName) ? functions_.Call<int>(kName, threads) : 0;
  }

  const Functions& functions_;
  const int before_;
};

}  // namespace

int Scalapack::Solve(const Problem& problem, const Arrays& arrays, const SerialSolver& lapack) {
  const Grid& grid = grid_ ? *grid_ : grid_.emplace(functions_, comm_, problem);
  const bool is_ordinary = grid.OnAll(!HasBadNumbers(problem, grid, arrays));
  // These branch on the values. With a NaN the processes might disagree, and wait for ever.
  const bool must_be_finite =
      problem.routine == kLu || problem.routine == kEigh || problem.is_svd();
  int info = 0;
  // An SVD comes scaled, so its bad numbers are NaNs and infinities, for which LAPACK has no
  // answer.
  if (!is_ordinary && !problem.is_svd() && FitsOnRoot(problem)) {
    info = SolveOnRoot(grid, problem, arrays, lapack);
  } else if (!is_ordinary && must_be_finite && !grid.OnAll(IsFinite(problem, grid, arrays))) {
    info = kNoResult;
  } else {
    info = SolveOnGrid(grid, problem, arrays);
  }
  grid.FinishSending();
  return info;
}

int Scalapack::SolveOnGrid(const Grid& grid, const Problem& problem, const Arrays& arrays) const {
  const OneMklThread one_thread(functions_);
  const std::string name = "p" + problem.name() + "_";
  const Householder householder(functions_, grid, problem);
  const LocalMatrix local = grid.Matrix(problem, arrays.matrix);
  const auto matrix = grid.Descriptor(local);
  const int order = problem.order, rows = problem.rows, columns = problem.columns;
  int info = 0;
  if (problem.routine == kCholesky) {
    functions_.Call(name, Letter(problem.triangle), &order, arrays.matrix, &kFirst, &kFirst,
                    matrix.data(), &info, kOneLetter);
  } else if (problem.routine == kLu) {
    functions_.Call(name, &order, &order, arrays.matrix, &kFirst, &kFirst, matrix.data(),
                    arrays.other, &info);
  } else if (problem.routine == kEigh) {
    info = Eigh(functions_, grid, problem, arrays);
  } else if (problem.routine == kQr) {
    info = householder.Qr(local, arrays.other);
  } else if (problem.routine == kFormQ) {
    info = householder.FormQ(local, order, arrays.other);
  } else if (problem.is_svd()) {
    info = Svd(functions_, grid, problem, arrays);
  } else {
    const auto other = grid.Descriptor(grid.RightHandSide(problem, arrays.other));
    functions_.Call(name, Letter(problem.side), Letter(problem.triangle), Letter(problem.transpose),
                    Letter(problem.diagonal), &rows, &columns, problem.one(), arrays.matrix,
                    &kFirst, &kFirst, matrix.data(), arrays.other, &kFirst, &kFirst, other.data(),
                    kOneLetter, kOneLetter, kOneLetter, kOneLetter);
  }
  if (info < 0) {
    Throw("ScaLAPACK refuses argument ", -info, " for a matrix of order ", problem.order,
          ". Set JAXMPI_SCALAPACK=off, and please report the bug");
  }
  return info;
}

}  // namespace jaxmpi::linalg
