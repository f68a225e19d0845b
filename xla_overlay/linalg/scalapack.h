// A ScaLAPACK with 32-bit integers, on a grid of all processes of the job.
//
// Contract: all processes run the same problems in one order, and one at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "xla_overlay/mpi/library.h"

namespace jaxmpi::linalg {

// Stored executables hold these numbers, in this order.
struct Problem {
  std::int64_t routine;  // 0 to 3 for potrf, getrf, syevd or heevd, and trsm.
  std::int64_t type;     // The routine's letter: s, d, c or z.
  std::int64_t grid_rows, grid_columns, block;
  std::int64_t order, local_rows;                    // Of the square matrix.
  std::int64_t rows, columns, other_local_rows;      // Of the right-hand side.
  std::int64_t side, triangle, transpose, diagonal;  // LAPACK's letters.
};

// Each process's blocks lie by columns.
struct Arrays {
  std::byte* matrix;
  std::byte* other;   // Pivots, eigenvectors, or the right-hand side.
  std::byte* values;  // Eigenvalues.
};

// Whether that process's part is free of NaNs and infinities, for the routines that need it. With
// them, the processes might disagree, and wait for each other for ever.
bool MayEnter(const Problem& problem, std::size_t process, const std::byte* matrix);

class Scalapack {
 public:
  // The functions by their C names, and a communicator that nothing else uses.
  Scalapack(std::map<std::string, std::uintptr_t> functions, mpi::Handle comm)
      : functions_(std::move(functions)), comm_(comm) {}

  // Returns LAPACK's `info`, which may differ between the processes.
  int Solve(const Problem& problem, const Arrays& arrays);

 private:
  template <typename Result = void, typename... Arguments>
  Result Call(const std::string& name, Arguments... arguments) const;
  int Eigenvectors(const Problem& problem, const Arrays& arrays, const int* layout) const;

  const std::map<std::string, std::uintptr_t> functions_;
  const mpi::Handle comm_;
  std::optional<int> grid_;
};

}  // namespace jaxmpi::linalg
