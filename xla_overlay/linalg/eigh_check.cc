#include "xla_overlay/linalg/eigh_check.h"

#include <cmath>
#include <limits>
#include <random>

namespace jaxmpi::linalg {
namespace {

// The unit is one rounding error for each row of the matrix. Correct results come to about 1.
constexpr double kTolerance = 50;

std::vector<std::int64_t> GlobalRows(const LocalMatrix& matrix) {
  std::vector<std::int64_t> rows(matrix.rows());
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row] = matrix.row_share.ToGlobal(row);
  return rows;
}

}  // namespace

EighCheck::EighCheck(const Grid& grid, const Problem& problem, const Arrays& arrays)
    : grid_(grid),
      problem_(problem),
      arrays_(arrays),
      signs_(problem.order),
      product_(problem.order) {
  std::mt19937 random;  // It starts the same on all processes.
  for (double& sign : signs_) sign = random() % 2 == 0 ? 1 : -1;
  WithEntryType(problem.type, [&](auto zero) { MultiplyByMatrix<decltype(zero)>(); });
}

bool EighCheck::Passes() const {
  return WithEntryType(problem_.type, [&](auto zero) { return PassesAs<decltype(zero)>(); });
}

// As the routine does, it reads one triangle, and only the real part of the diagonal.
template <typename Entry>
void EighCheck::MultiplyByMatrix() {
  const LocalMatrix matrix = grid_.Matrix(problem_, arrays_.matrix);
  const std::vector<std::int64_t> rows = GlobalRows(matrix);
  const bool is_lower = problem_.triangle == 'L';
  for (std::int64_t local = 0; local < matrix.columns(); ++local) {
    const std::int64_t column = matrix.column_share.ToGlobal(local);
    const std::int64_t above = matrix.row_share.CountBefore(column);
    const std::int64_t below = matrix.row_share.CountBefore(column + 1);
    const Entry* const entries = matrix.column<Entry>(local);
    std::complex<double> mirrored = above < below ? std::real(entries[above]) * signs_[column] : 0;
    const std::int64_t end = is_lower ? matrix.rows() : above;
    for (std::int64_t row = is_lower ? below : 0; row < end; ++row) {
      const std::complex<double> entry = entries[row];
      product_[rows[row]] += entry * signs_[column];
      mirrored += std::conj(entry) * signs_[rows[row]];
    }
    product_[column] += mirrored;
  }
}

template <typename Entry>
bool EighCheck::PassesAs() const {
  using Real = decltype(std::real(Entry{}));
  using Wide = std::conditional_t<std::is_same_v<Entry, Real>, double, std::complex<double>>;
  using Limits = std::numeric_limits<Real>;
  const LocalMatrix vectors = grid_.Matrix(problem_, arrays_.other);
  const auto* const values = reinterpret_cast<const Real*>(arrays_.values);
  const std::vector<std::int64_t> rows = GlobalRows(vectors);
  const std::int64_t order = problem_.order;

  Vector coefficients(order);  // V* x
  for (std::int64_t local = 0; local < vectors.columns(); ++local) {
    const Entry* const entries = vectors.column<Entry>(local);
    Wide sum = 0;
    for (std::size_t row = 0; row < rows.size(); ++row)
      sum += Wide(entries[row]) * signs_[rows[row]];
    coefficients[vectors.column_share.ToGlobal(local)] = std::conj(sum);
  }
  Sum(coefficients);

  // The errors are relative to the matrix's norm, unless that is so small that they underflow.
  double norm = Limits::min() / Limits::epsilon();
  for (std::int64_t at = 0; at < order; ++at) norm = std::max<double>(norm, std::abs(values[at]));

  Vector errors(2 * order);  // V W V* x - A x, and then V V* x - x
  for (std::int64_t row = 0; row < order; ++row) {
    errors[row] = -product_[row] / norm;
    errors[order + row] = grid_.is_root() ? -signs_[row] : 0;
  }
  for (std::int64_t local = 0; local < vectors.columns(); ++local) {
    const std::int64_t column = vectors.column_share.ToGlobal(local);
    const Entry* const entries = vectors.column<Entry>(local);
    const std::complex<double> coefficient = coefficients[column];
    const double value = values[column] / norm;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::complex<double> term = coefficient * Wide(entries[row]);
      errors[rows[row]] += value * term;
      errors[order + rows[row]] += term;
    }
  }
  Sum(errors);

  double squares = 0;
  for (const std::complex<double>& error : errors) squares += std::norm(error);
  return std::sqrt(squares) <= kTolerance * order * Limits::epsilon();
}

void EighCheck::Sum(Vector& vector) const {
  grid_.Sum(reinterpret_cast<double*>(vector.data()), 2 * vector.size());
}

}  // namespace jaxmpi::linalg
