#include "xla_overlay/linalg/tridiagonal.h"

#include <cmath>
#include <complex>

#include "xla_overlay/linalg/problem.h"

namespace jaxmpi::linalg {
namespace {

template <typename Entry>
struct System {
  std::int64_t rows, sides;
  Entry *below, *diagonal, *above, *b, *handed_on;
};

template <typename Entry>
auto PivotSize(Entry entry) {
  return std::abs(std::real(entry)) + std::abs(std::imag(entry));
}

// Afterwards `below` holds the second diagonal above the main one.
template <typename Entry>
void Eliminate(const System<Entry>& system) {
  constexpr bool kIsComplex = !std::is_floating_point_v<Entry>;
  Entry diagonal = system.handed_on[0], above = system.handed_on[1];
  Entry* const left_over = system.handed_on + 2;
  for (std::int64_t row = 0; row < system.rows; ++row) {
    Entry* const b = system.b + row * system.sides;
    const Entry below = system.below[row];
    // For a complex zero LAPACK skips the step, so a NaN does not get past it.
    const bool is_skipped = kIsComplex && below == Entry{};
    if (is_skipped || PivotSize(diagonal) >= PivotSize(below)) {
      const Entry factor = is_skipped ? Entry{} : below / diagonal;
      std::swap(diagonal, system.diagonal[row]);
      std::swap(above, system.above[row]);
      system.below[row] = 0;
      if (!is_skipped) diagonal -= factor * system.above[row];
      for (std::int64_t at = 0; at < system.sides; ++at) {
        const Entry pivot = left_over[at];
        left_over[at] = is_skipped ? b[at] : b[at] - factor * pivot;
        b[at] = pivot;
      }
    } else {
      const Entry factor = diagonal / below;
      system.below[row] = system.above[row];
      system.above[row] = system.diagonal[row];
      system.diagonal[row] = below;
      diagonal = above - factor * system.above[row];
      above = -factor * system.below[row];
      for (std::int64_t at = 0; at < system.sides; ++at) left_over[at] -= factor * b[at];
    }
  }
  system.handed_on[0] = diagonal;
  system.handed_on[1] = above;
}

template <typename Entry>
void Substitute(const System<Entry>& system) {
  Entry* const next = system.handed_on + 2;
  Entry* const after_next = next + system.sides;
  for (std::int64_t row = system.rows - 1; row >= 0; --row) {
    Entry* const b = system.b + row * system.sides;
    const Entry diagonal = system.diagonal[row], first = system.above[row];
    const Entry second = system.below[row];
    for (std::int64_t at = 0; at < system.sides; ++at) {
      const Entry known = next[at];
      next[at] = (b[at] - first * known - second * after_next[at]) / diagonal;
      b[at] = after_next[at] = known;
    }
  }
}

}  // namespace

void TakeTridiagonalTurn(const Tridiagonal& problem, std::int64_t rows,
                         const TridiagonalArrays& arrays) {
  WithEntryType(problem.type, [&](auto zero) {
    using Entry = decltype(zero);
    for (std::int64_t at = 0; at < problem.systems && rows > 0; ++at) {
      const auto part = [&](std::byte* all, std::int64_t length) {
        return reinterpret_cast<Entry*>(all) + at * length;
      };
      const System<Entry> system{rows,
                                 problem.sides,
                                 part(arrays.below, problem.rows),
                                 part(arrays.diagonal, problem.rows),
                                 part(arrays.above, problem.rows),
                                 part(arrays.sides, problem.rows * problem.sides),
                                 part(arrays.handed_on, 2 * (problem.sides + 1))};
      problem.is_backwards != 0 ? Substitute(system) : Eliminate(system);
    }
  });
}

}  // namespace jaxmpi::linalg
