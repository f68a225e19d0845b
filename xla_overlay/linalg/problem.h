// What one call of the library is to compute, and on which arrays.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>

namespace jaxmpi::linalg {

// Stored executables hold these numbers, so a new routine comes last.
enum Routine : std::uint8_t {
  kCholesky,
  kLu,
  kEigh,
  kTriangularSolve,
  kQr,
  kFormQ,
  kSingularValues,
  kThinSvd,
  kFullSvd
};

// Stored executables hold these numbers, in this order.
//
// From kQr on, the matrix has `rows` and `columns`, and `order` counts its reflectors or singular
// values. `other_local_rows` then belongs to a square matrix of that order.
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

  bool is_svd() const { return routine >= kSingularValues; }
  std::int64_t matrix_rows() const { return routine >= kQr ? rows : order; }
  std::int64_t matrix_columns() const { return routine >= kQr ? columns : order; }

  // The routine's name in LAPACK or BLAS, such as "zheevd".
  std::string name() const {
    const char* const stems[] = {"potrf", "getrf", is_complex() ? "heevd" : "syevd",
                                 "trsm",  "geqrf", is_complex() ? "ungqr" : "orgqr"};
    return static_cast<char>(type) + std::string(is_svd() ? "gesdd" : stems[routine]);
  }

  // The symbol of a routine, such as "pzungqr_", from its names for real and for complex numbers.
  std::string InScalapack(const char* real, const char* complex) const {
    return std::string{'p', static_cast<char>(type)} + (is_complex() ? complex : real) + '_';
  }

  // The number 1, in the type of the entries.
  const void* one() const {
    static constexpr std::complex<double> kDouble = 1;
    static constexpr std::complex<float> kSingle = 1;
    return is_double() ? static_cast<const void*>(&kDouble) : &kSingle;
  }
};

// A matrix lies by columns. The results take the place of the operands, but for eigh and SVD.
struct Arrays {
  std::byte* matrix;
  std::byte* other;   // Pivots, eigenvectors, the right-hand side, the reflectors' factors, or U.
  std::byte* values;  // Eigenvalues or singular values.
  std::byte* right_vectors = nullptr;  // V*
};

// Calls `work` with a zero of the type that has this letter.
template <typename Work>
auto WithEntryType(std::int64_t type, const Work& work) {
  if (type == 's') return work(float{});
  if (type == 'd') return work(double{});
  if (type == 'c') return work(std::complex<float>{});
  return work(std::complex<double>{});
}

// One of the problem's letters, as Fortran takes it. Our processors are little-endian.
inline const char* Letter(const std::int64_t& letter) {
  return reinterpret_cast<const char*>(&letter);
}

}  // namespace jaxmpi::linalg
