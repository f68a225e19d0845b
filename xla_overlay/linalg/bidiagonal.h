// The SVD of a real, upper bidiagonal matrix, by divide and conquer.
//
// A middle row splits the matrix into two smaller ones, and LAPACK's dlasd6 merges their singular
// values. Each merge turns the singular vectors by a matrix that a few vectors describe. Only those
// are kept, which are O(n log n) numbers, so each process can form just its own singular vectors.
#pragma once

#include <vector>

#include "xla_overlay/linalg/grid.h"

namespace jaxmpi::linalg {

enum Side : std::uint8_t { kLeft, kRight };

class BidiagonalSvd {
 public:
  // All processes call it. The root solves, as others might round, and so deflate, differently.
  // `entries` has the diagonal, and then as many numbers above it, of which the last is zero.
  BidiagonalSvd(const Functions& functions, const Grid& grid, std::vector<double> entries,
                bool wants_vectors);

  int info() const { return info_; }  // LAPACK's. Nothing else may be asked unless it is 0.
  double value(std::int64_t at) const { return values_[descending_[at]]; }

  // Gives the singular vectors with these numbers. `panel` has the first entries of all, then the
  // second, and so on. `scratch` is for the function to use.
  template <typename Real>
  void FormVectors(Side side, const std::vector<std::int64_t>& numbers, std::vector<Real>& panel,
                   std::vector<Real>& scratch) const;

 private:
  // Some rows of the matrix. It has as many columns, or one more unless it ends the matrix.
  struct Node {
    int first, rows, columns;
    std::size_t reals, integers;  // Where its numbers start in `reals_` and `integers_`.
    int upper = 0, lower = 0;     // The nodes before and after the middle row. A leaf has none.
  };
  template <typename Double, typename Integer>
  struct Merge;
  using Merged = Merge<const double, const int>;
  struct Progress;

  int AddNode(int first, int rows, int columns);
  int Solve(std::vector<double> above);
  int SolveLeaf(const Node& node, Progress& progress);
  int SolveMerge(const Node& node, Progress& progress);

  // These multiply the node's rows of a panel, `from`, by its matrix.
  template <typename Real>
  void ApplyLeaf(Side side, const Node& node, int width, const Real* from, Real* to) const;
  template <typename Real>
  void ApplySecular(Side side, const Merged& merge, int width, const Real* from, Real* to) const;
  template <typename Real>
  void ApplyMerge(Side side, const Node& node, int width, Real* rows, Real* scratch) const;

  const Functions& functions_;
  std::vector<Node> nodes_;  // Each comes before its parts.
  std::vector<double> values_, reals_;
  std::vector<int> integers_, descending_;
  int info_ = 0;
};

}  // namespace jaxmpi::linalg
