// What one call of the library is to compute, and on which arrays.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>

namespace jaxmpi::linalg {

enum Routine : std::uint8_t { kCholesky, kLu, kEigh, kTriangularSolve };

// Stored executables hold these numbers, in this order.
struct Problem {
  std::int64_t routine;
  std::int64_t type;  // The routine's letter: s, d, c or z.
  std::int64_t grid_rows, grid_columns, block;
  std::int64_t order, local_rows;                    // Of the square matrix.
  std::int64_t rows, columns, other_local_rows;      // Of the right-hand side.
  std::int64_t side, triangle, transpose, diagonal;  // LAPACK's letters.

  bool is_complex() const { return type == 'c' || type == 'z'; }
  bool is_double() const { return type == 'd' || type == 'z'; }
  std::size_t real_bytes() const { return is_double() ? sizeof(double) : sizeof(float); }
  std::size_t entry_bytes() const { return real_bytes() * (is_complex() ? 2 : 1); }

  // The routine's name in LAPACK or BLAS, such as "zheevd".
  std::string name() const {
    const char* const stems[] = {"potrf", "getrf", is_complex() ? "heevd" : "syevd", "trsm"};
    return static_cast<char>(type) + std::string(stems[routine]);
  }

  // The number 1, in the type of the entries.
  const void* one() const {
    static constexpr std::complex<double> kDouble = 1;
    static constexpr std::complex<float> kSingle = 1;
    return is_double() ? static_cast<const void*>(&kDouble) : &kSingle;
  }
};

// A matrix lies by columns. The results take the place of the operands, but for eigh.
struct Arrays {
  std::byte* matrix;
  std::byte* other;   // Pivots, eigenvectors, or the right-hand side.
  std::byte* values;  // Eigenvalues.
};

// One of the problem's letters, as Fortran takes it. Our processors are little-endian.
inline const char* Letter(const std::int64_t& letter) {
  return reinterpret_cast<const char*>(&letter);
}

}  // namespace jaxmpi::linalg
