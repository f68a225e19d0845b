#include "xla_overlay/linalg/scalapack.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <memory>
#include <vector>

#include "xla_overlay/base/error.h"

namespace jaxmpi::linalg {
namespace {

enum Routine : std::uint8_t { kCholesky, kLu, kEigenvectors, kTriangular };

constexpr int kFirst = 1;
constexpr std::size_t kOneLetter = 1;  // Fortran takes each string's length after all arguments.

bool IsComplex(const Problem& problem) { return problem.type == 'c' || problem.type == 'z'; }
bool IsDouble(const Problem& problem) { return problem.type == 'd' || problem.type == 'z'; }

std::string NameOf(const Problem& problem, const char* routine) {
  return std::string{'p', static_cast<char>(problem.type)} + routine + "_";
}

std::array<int, 9> Descriptor(int grid, std::int64_t rows, std::int64_t columns, std::int64_t block,
                              std::int64_t local_rows) {
  const auto narrow = [](std::int64_t number) { return static_cast<int>(number); };
  return {1, grid, narrow(rows),      narrow(columns), narrow(block), narrow(block),
          0, 0,    narrow(local_rows)};
}

// It first holds the size that a routine asks for, and then has that size.
class Workspace {
 public:
  explicit Workspace(std::size_t width) : width_(width), data_(new std::byte[kRoomToAsk]()) {}

  // A size in single precision is rounded, and some releases ask for too little.
  void Grow(bool is_double, int spare) {
    const double asked = is_double ? *reinterpret_cast<const double*>(data())
                                   : *reinterpret_cast<const float*>(data());
    size = static_cast<int>(asked * 1.001) + spare;
    data_.reset(new std::byte[size * width_]);
  }
  std::byte* data() const { return data_.get(); }

  int size = -1;

 private:
  static constexpr std::size_t kRoomToAsk = 1024;

  std::size_t width_;
  std::unique_ptr<std::byte[]> data_;
};

// How many of the rows or columns before that one belong to that row or column of the grid.
std::int64_t CountBefore(std::int64_t index, std::int64_t block, std::int64_t place,
                         std::int64_t places) {
  const std::int64_t turn = block * places;
  return index / turn * block + std::clamp<std::int64_t>(index % turn - place * block, 0, block);
}

template <typename Real>
bool IsFinite(const Problem& problem, std::int64_t process, const Real* column) {
  const std::int64_t parts = IsComplex(problem) ? 2 : 1;
  const auto reals_above = [&](std::int64_t row) {
    return parts *
           CountBefore(row, problem.block, process / problem.grid_columns, problem.grid_rows);
  };
  int others = 0;
  for (std::int64_t at = 0; at < problem.order; ++at) {
    if (at / problem.block % problem.grid_columns != process % problem.grid_columns) continue;
    const std::int64_t end = reals_above(problem.triangle == 'U' ? at + 1 : problem.order);
    for (std::int64_t row = reals_above(problem.triangle == 'L' ? at : 0); row < end; ++row)
      others |= static_cast<int>(!std::isfinite(column[row]));
    column += parts * problem.local_rows;
  }
  return others == 0;
}

}  // namespace

bool MayEnter(const Problem& problem, std::size_t process, const std::byte* matrix) {
  if (problem.routine == kCholesky || problem.routine == kTriangular) return true;
  const auto index = static_cast<std::int64_t>(process);
  return IsDouble(problem) ? IsFinite(problem, index, reinterpret_cast<const double*>(matrix))
                           : IsFinite(problem, index, reinterpret_cast<const float*>(matrix));
}

template <typename Result, typename... Arguments>
Result Scalapack::Call(const std::string& name, Arguments... arguments) const {
  return reinterpret_cast<Result (*)(Arguments...)>(functions_.at(name))(arguments...);
}

int Scalapack::Solve(const Problem& problem, const Arrays& arrays) {
  if (!grid_) {
    int grid = Call<int>("Csys2blacs_handle", comm_);
    Call("Cblacs_gridinit", &grid, "Row", static_cast<int>(problem.grid_rows),
         static_cast<int>(problem.grid_columns));
    grid_ = grid;
  }
  const auto layout =
      Descriptor(*grid_, problem.order, problem.order, problem.block, problem.local_rows);
  const int* const order = &layout[2];
  const auto letter = [](const std::int64_t& each) { return reinterpret_cast<const char*>(&each); };
  int info = 0;
  if (problem.routine == kCholesky) {
    Call(NameOf(problem, "potrf"), letter(problem.triangle), order, arrays.matrix, &kFirst, &kFirst,
         layout.data(), &info, kOneLetter);
  } else if (problem.routine == kLu) {
    Call(NameOf(problem, "getrf"), order, order, arrays.matrix, &kFirst, &kFirst, layout.data(),
         arrays.other, &info);
  } else if (problem.routine == kEigenvectors) {
    info = Eigenvectors(problem, arrays, layout.data());
  } else {
    const auto other =
        Descriptor(*grid_, problem.rows, problem.columns, problem.block, problem.other_local_rows);
    const std::complex<double> wide_one = 1;
    const std::complex<float> one = 1;
    Call(NameOf(problem, "trsm"), letter(problem.side), letter(problem.triangle),
         letter(problem.transpose), letter(problem.diagonal), &other[2], &other[3],
         IsDouble(problem) ? static_cast<const void*>(&wide_one) : &one, arrays.matrix, &kFirst,
         &kFirst, layout.data(), arrays.other, &kFirst, &kFirst, other.data(), kOneLetter,
         kOneLetter, kOneLetter, kOneLetter);
  }
  if (info < 0) {
    Throw("ScaLAPACK refuses argument ", -info, " for a matrix of order ", problem.order,
          ". Set JAXMPI_SCALAPACK=off, and please report the bug");
  }
  return info;
}

// Not by ELPA, which is up to a third faster: for a matrix of ones, or one whose entries fall off
// steeply, its eigenvectors are wrong without an error (2022.11 and 2026.02, both solvers).
int Scalapack::Eigenvectors(const Problem& problem, const Arrays& arrays, const int* layout) const {
  const std::size_t width = IsDouble(problem) ? sizeof(double) : sizeof(float);
  const int order = layout[2], block = layout[4];
  Workspace numbers(IsComplex(problem) ? 2 * width : width), reals(width);
  std::vector<int> integers(7 * order + 8 * problem.grid_columns + 2);
  const int count = static_cast<int>(integers.size());
  int info = 0;
  const auto call = [&](const char* routine, auto... spaces) {
    Call(NameOf(problem, routine), "V", reinterpret_cast<const char*>(&problem.triangle), &order,
         arrays.matrix, &kFirst, &kFirst, layout, arrays.values, arrays.other, &kFirst, &kFirst,
         layout, spaces..., integers.data(), &count, &info, kOneLetter, kOneLetter);
  };
  const auto run = [&] {
    if (!IsComplex(problem)) return call("syevd", numbers.data(), &numbers.size);
    call("heevd", numbers.data(), &numbers.size, reals.data(), &reals.size);
  };
  run();
  if (info != 0) return info;
  for (Workspace* each : {&numbers, &reals})
    each->Grow(IsDouble(problem), 4 * block * (order + block));
  run();
  return info;
}

}  // namespace jaxmpi::linalg
