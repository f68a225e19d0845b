// One device's turn in solving tridiagonal systems whose rows are sharded.
//
// It is Gaussian elimination with the pivots of LAPACK's gtsv. A step compares the row that the
// step before has left over with the next row, and stores the pivot row in the next row's place.
// So the triangle's rows lie one place late, and a turn needs only the leftover row of the turn
// before. The substitution runs backwards, and hands on two unknowns in the same way.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jaxmpi::linalg {

// Stored executables hold these numbers, in this order.
struct Tridiagonal {
  std::int64_t type;  // s, d, c or z.
  std::int64_t systems, rows, sides;
  std::int64_t is_backwards;
};

// All arrays lie by rows, with one system after another. Each is overwritten.
struct TridiagonalArrays {
  std::byte *below, *diagonal, *above, *sides;
  // For each system, 2 * (sides + 1) entries. Forwards they start with a row: its entries on and
  // above the diagonal, and its right-hand sides. Backwards they end with two rows of unknowns.
  std::byte* handed_on;
};

// Works on the first `rows` of each system, as the others are padding.
void TakeTridiagonalTurn(const Tridiagonal& problem, std::int64_t rows,
                         const TridiagonalArrays& arrays);

}  // namespace jaxmpi::linalg
