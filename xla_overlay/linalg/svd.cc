#include "xla_overlay/linalg/svd.h"

#include <cstring>

#include "xla_overlay/linalg/bidiagonal.h"
#include "xla_overlay/linalg/householder.h"

namespace jaxmpi::linalg {
namespace {

constexpr std::int64_t kMostVectorsAtOnce = 128;

// The real part of an entry, by its local row and column.
template <typename Real>
Real& RealPart(const LocalMatrix& matrix, std::int64_t row, std::int64_t column) {
  return matrix.column<Real>(column)[row * (matrix.entry_bytes / sizeof(Real))];
}

// `visit` gets the global row and the real part of this process's entries on one diagonal.
template <typename Real, typename Visit>
void ForEachOnDiagonal(const LocalMatrix& matrix, std::int64_t above, const Visit& visit) {
  for (std::int64_t column = 0; column < matrix.columns(); ++column) {
    const std::int64_t row = matrix.column_share.ToGlobal(column) - above;
    if (row < 0) continue;
    const std::int64_t local = matrix.row_share.CountBefore(row);
    if (matrix.row_share.ToGlobal(local) == row) visit(row, RealPart<Real>(matrix, local, column));
  }
}

template <typename Real>
void SetToIdentity(const LocalMatrix& matrix) {
  std::memset(matrix.data, 0, matrix.columns() * matrix.stride * matrix.entry_bytes);
  ForEachOnDiagonal<Real>(matrix, 0, [](std::int64_t, Real& entry) { entry = 1; });
}

// The left vectors become the columns of a square matrix, and the right ones its rows. The
// processes that share a vector each form some, and send them to the others.
template <typename Real>
void WriteVectors(const Grid& grid, const BidiagonalSvd& svd, Side side,
                  const LocalMatrix& matrix) {
  const Share vectors = side == kLeft ? matrix.column_share : matrix.row_share;
  const Share entries = side == kLeft ? matrix.row_share : matrix.column_share;
  const std::int64_t order = matrix.global_rows, sharers = entries.places;
  const std::int64_t count = vectors.CountBefore(order), length = entries.CountBefore(order);
  const std::int64_t most = std::min(kMostVectorsAtOnce, (count + sharers - 1) / sharers);
  std::vector<Real> own, other;
  for (std::int64_t start = 0; start < count; start += most * sharers) {
    const auto first_of = [&](std::int64_t place) { return std::min(count, start + place * most); };
    std::vector<std::int64_t> numbers;
    for (std::int64_t at = first_of(entries.place); at < first_of(entries.place + 1); ++at)
      numbers.push_back(vectors.ToGlobal(at));
    svd.FormVectors(side, numbers, own, other);
    for (int place = 0; place < sharers && first_of(place) < count; ++place) {
      const std::int64_t first = first_of(place), width = first_of(place + 1) - first;
      std::vector<Real>& panel = place == entries.place ? own : other;
      panel.resize(order * width);
      side == kLeft ? grid.BroadcastInColumn(place, panel.data(), panel.size() * sizeof(Real))
                    : grid.BroadcastInRow(place, panel.data(), panel.size() * sizeof(Real));
      for (std::int64_t entry = 0; entry < length; ++entry) {
        const Real* const row = &panel[entries.ToGlobal(entry) * width];
        for (std::int64_t at = 0; at < width; ++at) {
          (side == kLeft ? RealPart<Real>(matrix, entry, first + at)
                         : RealPart<Real>(matrix, first + at, entry)) = row[at];
        }
      }
    }
    grid.FinishSending();  // BLACS keeps a copy of each message until then.
  }
}

// R, from what a QR has left.
LocalMatrix CopyOfTriangle(const LocalMatrix& matrix, std::int64_t stride,
                           std::vector<std::byte>& buffer) {
  buffer.resize((matrix.columns() + 1) * stride * matrix.entry_bytes);
  LocalMatrix triangle = matrix.Corner(matrix.global_columns, matrix.global_columns);
  triangle.data = buffer.data();
  triangle.stride = stride;
  for (std::int64_t column = 0; column < matrix.columns(); ++column) {
    const std::int64_t end = matrix.column_share.ToGlobal(column) + 1;
    std::memcpy(triangle.column(column), matrix.column(column),
                matrix.row_share.CountBefore(end) * matrix.entry_bytes);
  }
  return triangle;
}

template <typename Real>
class SvdSteps {
 public:
  SvdSteps(const Functions& functions, const Grid& grid, const Problem& problem,
           const Arrays& arrays)
      : functions_(functions),
        grid_(grid),
        problem_(problem),
        arrays_(arrays),
        householder_(functions, grid, problem) {}

  int Run() const {
    const LocalMatrix matrix = grid_.Matrix(problem_, arrays_.matrix);
    const std::int64_t rows = problem_.rows, order = problem_.order;
    const LocalMatrix u = grid_.Matrix(problem_, arrays_.other)
                              .Corner(rows, problem_.routine == kFullSvd ? rows : order);
    if (wants_vectors()) SetToIdentity<Real>(u);
    // Half of a reduction runs at the speed of the memory, so a QR first pays from this shape on.
    if (3 * rows < 5 * order) return Decompose(matrix, u);

    std::vector<std::byte> taus = Taus(matrix.columns()), buffer;
    if (const int info = householder_.Qr(matrix, taus.data())) return info;
    const LocalMatrix triangle = CopyOfTriangle(matrix, problem_.other_local_rows, buffer);
    if (const int info = Decompose(triangle, u.Corner(order, order))) return info;
    return wants_vectors() ? householder_.ApplyQ(matrix, taus.data(), u) : 0;
  }

 private:
  bool wants_vectors() const { return problem_.routine != kSingularValues; }

  std::vector<std::byte> Taus(std::int64_t count) const {
    return std::vector<std::byte>((count + problem_.block) * problem_.entry_bytes());
  }

  // `u` starts as the identity.
  int Decompose(const LocalMatrix& matrix, const LocalMatrix& u) const {
    const std::int64_t order = problem_.order;
    std::vector<std::byte> left = Taus(matrix.columns()), right = Taus(matrix.rows());
    if (const int info = householder_.Bidiagonalize(matrix, left.data(), right.data())) return info;

    std::vector<double> entries(2 * order);
    for (const std::int64_t above : {0, 1}) {
      ForEachOnDiagonal<Real>(
          matrix, above, [&](std::int64_t row, Real each) { entries[above * order + row] = each; });
    }
    grid_.Sum(entries.data(), entries.size());
    const BidiagonalSvd svd(functions_, grid_, std::move(entries), wants_vectors());
    if (svd.info() != 0) return svd.info();
    for (std::int64_t at = 0; at < order; ++at)
      reinterpret_cast<Real*>(arrays_.values)[at] = static_cast<Real>(svd.value(at));
    if (!wants_vectors()) return 0;

    LocalMatrix vh = grid_.Matrix(problem_, arrays_.right_vectors).Corner(order, order);
    vh.stride = problem_.other_local_rows;
    SetToIdentity<Real>(vh);
    WriteVectors<Real>(grid_, svd, kLeft, u.Corner(order, order));
    WriteVectors<Real>(grid_, svd, kRight, vh);
    if (const int info = householder_.ApplyQ(matrix, left.data(), u)) return info;
    return householder_.ApplyP(matrix, right.data(), vh);
  }

  const Functions& functions_;
  const Grid& grid_;
  const Problem& problem_;
  const Arrays& arrays_;
  const Householder householder_;
};

}  // namespace

int Svd(const Functions& functions, const Grid& grid, const Problem& problem,
        const Arrays& arrays) {
  return problem.is_double() ? SvdSteps<double>(functions, grid, problem, arrays).Run()
                             : SvdSteps<float>(functions, grid, problem, arrays).Run();
}

}  // namespace jaxmpi::linalg
