#include "xla_overlay/linalg/bidiagonal.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace jaxmpi::linalg {
namespace {

constexpr int kMostLeafRows = 25;  // As in LAPACK.
constexpr int kColumnsAtOnce = 64;

// Returns the factor that undoes it. dlasd6 fails on a part that is all zeros, so as in LAPACK's
// dbdsdc, no entry of the diagonal stays below a rounding error.
double Normalize(std::vector<double>& diagonal, std::vector<double>& above) {
  constexpr double kLeast = std::numeric_limits<double>::epsilon() / 2;
  double largest = 0;
  for (std::size_t at = 0; at < diagonal.size(); ++at)
    largest = std::max({largest, std::abs(diagonal[at]), std::abs(above[at])});
  const double divisor = largest > 0 ? largest : 1;
  for (double& each : diagonal)
    each = std::copysign(std::max(std::abs(each) / divisor, kLeast), each);
  for (double& each : above) each = std::abs(each) / divisor < kLeast ? 0 : each / divisor;
  return largest;
}

template <typename Real>
void Rotate(double cosine, double sine, int width, Real* x, Real* y) {
  for (int at = 0; at < width; ++at) {
    const double old = x[at];
    x[at] = static_cast<Real>(cosine * old + sine * y[at]);
    y[at] = static_cast<Real>(cosine * y[at] - sine * old);
  }
}

// to = kept * to + left * transpose(right), for matrices that lie by columns without padding.
template <typename Real>
void MultiplyAdd(const Functions& functions, int rows, int columns, int inner, const Real* left,
                 const Real* right, Real kept, Real* to) {
  const Real one = 1;
  functions.Call(sizeof(Real) == sizeof(float) ? "sgemm_" : "dgemm_", "N", "T", &rows, &columns,
                 &inner, &one, left, &rows, right, &columns, &kept, to, &rows, kOneLetter,
                 kOneLetter);
}

}  // namespace

// What dlasd6 gives, under its names. Those with two columns have `rows` entries in each.
template <typename Double, typename Integer>
struct BidiagonalSvd::Merge {
  static std::size_t Reals(std::size_t rows) { return 2 + 10 * rows; }
  static std::size_t Integers(std::size_t rows) { return 2 + 3 * rows; }

  Merge(const Node& node, Double* reals, Integer* integers)
      : rows(node.rows),
        c(reals + node.reals),
        s(c + 1),
        z(s + 1),
        difl(z + rows),
        difr(difl + rows),
        poles(difr + 2 * rows),
        givnum(poles + 2 * rows),
        norms(givnum + 2 * rows),
        k(integers + node.integers),
        givptr(k + 1),
        perm(givptr + 1),
        givcol(perm + rows) {}

  // A singular vector of the secular equation, with `k` entries, before it is normalised.
  void Column(Side side, int column, double* entries) const {
    const double* const old = poles + rows;
    const double value = poles[column];
    // The distance to the new value is only accurate if it is taken from the next old one.
    const auto fill = [&](int first, int end, double next, double offset) {
      for (int at = first; at < end; ++at)
        entries[at] = z[at] / (((old[at] - next) - offset) * (old[at] + value));
    };
    const int count = *k;
    if (count == 1) {
      entries[0] = side == kLeft && z[0] < 0 ? -1 : 1;
      return;
    }
    fill(0, column + 1, old[column], difl[column]);
    if (column + 1 < count) fill(column + 1, count, old[column + 1], difr[column]);
    if (side == kRight) return;
    for (int at = 1; at < count; ++at) entries[at] *= old[at];
    entries[0] = -1;
  }

  const std::ptrdiff_t rows;
  Double *const c, *const s, *const z, *const difl, *const difr, *const poles, *const givnum;
  Double* const norms;  // Ours: those of the left columns, and then those of the right ones.
  Integer *const k, *const givptr, *const perm, *const givcol;
};

// What a merge needs of the nodes below it.
struct BidiagonalSvd::Progress {
  std::vector<double> above;
  std::vector<double> firsts, lasts;  // Those entries of each right singular vector.
  std::vector<int> ascending;         // The order of a node's values, counted from 1.
  std::vector<double> work;
  std::vector<int> integer_work;
};

BidiagonalSvd::BidiagonalSvd(const Functions& functions, const Grid& grid,
                             std::vector<double> entries, bool wants_vectors)
    : functions_(functions) {
  const int order = static_cast<int>(entries.size() / 2);
  std::vector<double> above(entries.begin() + order, entries.end());
  values_.assign(entries.begin(), entries.begin() + order);
  if (wants_vectors) AddNode(0, order, order);
  if (grid.is_root()) info_ = Solve(std::move(above));
  grid.Broadcast(&info_, sizeof info_);
  if (info_ != 0) return;
  grid.Broadcast(values_.data(), values_.size() * sizeof(double));
  if (wants_vectors) {
    grid.Broadcast(reals_.data(), reals_.size() * sizeof(double));
    grid.Broadcast(integers_.data(), integers_.size() * sizeof(int));
  }
  descending_.resize(order);
  std::iota(descending_.begin(), descending_.end(), 0);
  std::stable_sort(descending_.begin(), descending_.end(),
                   [&](int a, int b) { return values_[a] > values_[b]; });
}

int BidiagonalSvd::AddNode(int first, int rows, int columns) {
  const int index = static_cast<int>(nodes_.size()), middle = rows / 2;
  nodes_.push_back({first, rows, columns, reals_.size(), integers_.size()});
  const bool is_leaf = rows <= kMostLeafRows;
  reals_.resize(reals_.size() + (is_leaf ? rows * rows + columns * columns : Merged::Reals(rows)));
  integers_.resize(integers_.size() + Merged::Integers(rows));
  if (is_leaf) return index;
  const int upper = AddNode(first, middle, middle + 1);
  const int lower = AddNode(first + middle + 1, rows - middle - 1, columns - middle - 1);
  nodes_[index].upper = upper;
  nodes_[index].lower = lower;
  return index;
}

int BidiagonalSvd::Solve(std::vector<double> above) {
  const std::size_t size = values_.size() + 1;
  std::vector<double> work(4 * size);
  int info = 0;
  if (nodes_.empty()) {
    const int order = static_cast<int>(values_.size()), none = 0, stride = 1;
    double unused = 0;
    functions_.Call("dlasdq_", "U", &none, &order, &none, &none, &none, values_.data(),
                    above.data(), &unused, &stride, &unused, &stride, &unused, &stride, work.data(),
                    &info, kOneLetter);
    return info;
  }
  const double scale = Normalize(values_, above);
  Progress progress{std::move(above),       std::vector<double>(size), std::vector<double>(size),
                    std::vector<int>(size), std::move(work),           std::vector<int>(3 * size)};
  for (auto node = nodes_.rbegin(); node != nodes_.rend() && info == 0; ++node)
    info = node->upper == 0 ? SolveLeaf(*node, progress) : SolveMerge(*node, progress);
  for (double& value : values_) value *= scale;
  return info;
}

// A leaf's numbers are its matrices U and transpose(V).
int BidiagonalSvd::SolveLeaf(const Node& node, Progress& progress) {
  const int first = node.first, rows = node.rows, columns = node.columns;
  const int extra = columns - rows, none = 0;
  double* const u = &reals_[node.reals];
  double* const vt = u + std::ptrdiff_t{rows} * rows;
  for (int at = 0; at < rows; ++at) u[at * rows + at] = 1;
  for (int at = 0; at < columns; ++at) vt[at * columns + at] = 1;
  int info = 0;
  functions_.Call("dlasdq_", "U", &extra, &rows, &columns, &rows, &none, &values_[first],
                  &progress.above[first], vt, &columns, u, &rows, u, &rows, progress.work.data(),
                  &info, kOneLetter);
  std::copy_n(vt, columns, &progress.firsts[first]);
  std::copy_n(vt + std::ptrdiff_t{columns - 1} * columns, columns, &progress.lasts[first]);
  std::iota(&progress.ascending[first], &progress.ascending[first + rows], kFirst);
  return info;
}

int BidiagonalSvd::SolveMerge(const Node& node, Progress& progress) {
  constexpr int kFactoredForm = 1;
  const int first = node.first, rows = node.rows, extra = node.columns - rows;
  const int upper = nodes_[node.upper].rows, lower = nodes_[node.lower].rows;
  const Merge<double, int> merge(node, reals_.data(), integers_.data());
  double alpha = values_[first + upper], beta = progress.above[first + upper];
  double* const work = progress.work.data();
  int info = 0;
  functions_.Call("dlasd6_", &kFactoredForm, &upper, &lower, &extra, &values_[first],
                  &progress.firsts[first], &progress.lasts[first], &alpha, &beta,
                  &progress.ascending[first], merge.perm, merge.givptr, merge.givcol, &rows,
                  merge.givnum, &rows, merge.poles, merge.difl, merge.difr, merge.z, merge.k,
                  merge.c, merge.s, work, progress.integer_work.data(), &info);
  for (int column = 0; column < *merge.k && info == 0; ++column) {
    merge.Column(kLeft, column, work);
    merge.norms[column] = std::sqrt(std::inner_product(work, work + *merge.k, work, 0.0));
    merge.norms[rows + column] = *merge.k == 1 ? 1 : merge.difr[rows + column];
  }
  return info;
}

template <typename Real>
void BidiagonalSvd::FormVectors(Side side, const std::vector<std::int64_t>& numbers,
                                std::vector<Real>& panel, std::vector<Real>& scratch) const {
  const std::size_t width = numbers.size();
  panel.assign(values_.size() * width, 0);
  scratch.resize(panel.size());
  if (width == 0) return;
  for (std::size_t at = 0; at < width; ++at) panel[descending_[numbers[at]] * width + at] = 1;
  for (const Node& node : nodes_) {
    Real* const rows = &panel[node.first * width];
    if (node.upper != 0) {
      ApplyMerge(side, node, static_cast<int>(width), rows, scratch.data());
    } else {
      ApplyLeaf(side, node, static_cast<int>(width), rows, scratch.data());
      std::copy_n(scratch.data(), (side == kLeft ? node.rows : node.columns) * width, rows);
    }
  }
}

template <typename Real>
void BidiagonalSvd::ApplyLeaf(Side side, const Node& node, int width, const Real* from,
                              Real* to) const {
  const std::size_t order = side == kLeft ? node.rows : node.columns;
  const double* const stored = &reals_[node.reals + (side == kLeft ? 0 : node.rows * node.rows)];
  std::vector<Real> matrix(order * order);
  for (std::size_t at = 0; at < matrix.size(); ++at)
    matrix[at] = static_cast<Real>(stored[side == kLeft ? at : at % order * order + at / order]);
  MultiplyAdd<Real>(functions_, width, order, order, from, matrix.data(), 0, to);
}

// It passes over rows of zeros, as nearly all are in the first node.
template <typename Real>
void BidiagonalSvd::ApplySecular(Side side, const Merged& merge, int width, const Real* from,
                                 Real* to) const {
  const std::size_t count = *merge.k, step = width;
  std::vector<double> column(count);
  std::vector<Real> columns(count * kColumnsAtOnce), rows(step * kColumnsAtOnce);
  std::fill_n(to, count * step, 0);
  for (std::size_t next = 0; next < count;) {
    int taken = 0;
    for (; next < count && taken < kColumnsAtOnce; ++next) {
      const Real* const row = from + next * step;
      if (std::all_of(row, row + step, [](Real each) { return each == 0; })) continue;
      merge.Column(side, static_cast<int>(next), column.data());
      const double scale = 1 / merge.norms[side * merge.rows + next];
      std::transform(column.begin(), column.end(), &columns[taken * count],
                     [&](double each) { return static_cast<Real>(scale * each); });
      std::copy_n(row, step, &rows[taken++ * step]);
    }
    MultiplyAdd<Real>(functions_, width, count, taken, rows.data(), columns.data(), 1, to);
  }
}

// It undoes the merge's steps from the last: the secular equation, the sort and the deflation.
template <typename Real>
void BidiagonalSvd::ApplyMerge(Side side, const Node& node, int width, Real* rows,
                               Real* scratch) const {
  const Merged merge(node, reals_.data(), integers_.data());
  const auto row = [&](Real* all, std::ptrdiff_t at) { return all + at * width; };
  ApplySecular(side, merge, width, rows, scratch);
  std::copy(row(rows, *merge.k), row(rows, node.rows), row(scratch, *merge.k));
  if (side == kRight && node.columns > node.rows)
    Rotate(*merge.c, *merge.s, width, scratch, row(rows, node.rows));
  std::copy_n(scratch, width, row(rows, nodes_[node.upper].rows));
  for (int at = 1; at < node.rows; ++at)
    std::copy_n(row(scratch, at), width, row(rows, merge.perm[at] - kFirst));
  for (int at = *merge.givptr - 1; at >= 0; --at) {
    Rotate(merge.givnum[node.rows + at], -merge.givnum[at], width,
           row(rows, merge.givcol[node.rows + at] - kFirst), row(rows, merge.givcol[at] - kFirst));
  }
}

template void BidiagonalSvd::FormVectors(Side, const std::vector<std::int64_t>&,
                                         std::vector<float>&, std::vector<float>&) const;
template void BidiagonalSvd::FormVectors(Side, const std::vector<std::int64_t>&,
                                         std::vector<double>&, std::vector<double>&) const;

}  // namespace jaxmpi::linalg
