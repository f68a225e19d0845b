// A ScaLAPACK with 32-bit integers, on a grid of all processes of the job.
//
// Contract: all processes run the same problems in one order, and one at a time.
#pragma once

#include <optional>

#include "xla_overlay/linalg/functions.h"
#include "xla_overlay/linalg/grid.h"
#include "xla_overlay/linalg/on_root.h"
#include "xla_overlay/linalg/problem.h"
#include "xla_overlay/mpi/library.h"

namespace jaxmpi::linalg {

class Scalapack {
 public:
  // Nothing else may use the communicator.
  Scalapack(Functions functions, mpi::Handle comm)
      : functions_(std::move(functions)), comm_(comm) {}

  // Operands with bad numbers go to `lapack`, on process 0.
  // Returns LAPACK's `info`, which may differ between the processes. It is -1 on all if there is
  // no result, as the matrix is not finite, and is too large for one process or is that of an SVD.
  int Solve(const Problem& problem, const Arrays& arrays, const SerialSolver& lapack);

 private:
  int SolveOnGrid(const Grid& grid, const Problem& problem, const Arrays& arrays) const;

  const Functions functions_;
  const mpi::Handle comm_;
  std::optional<Grid> grid_;
};

}  // namespace jaxmpi::linalg
