#include "xla_overlay/linalg/grid.h"

#include <cstring>

namespace jaxmpi::linalg {
namespace {

constexpr const char* kWholeGrid = "All";
constexpr const char* kDefaultTopology = " ";
constexpr int kEveryProcess = -1;

// The blocks that another process has of the same matrix, in `buffer` and without padding.
LocalMatrix BlocksOf(int row, int column, LocalMatrix matrix, std::vector<std::byte>& buffer) {
  matrix.row_share.place = row;
  matrix.column_share.place = column;
  matrix.stride = matrix.rows();
  buffer.resize(matrix.rows() * matrix.columns() * matrix.entry_bytes);
  matrix.data = buffer.data();
  return matrix;
}

// For each column of each block, `visit` gets its data, its offset in the whole, and its bytes.
template <typename Visit>
void ForEachPiece(const LocalMatrix& matrix, const Visit& visit) {
  const std::int64_t rows = matrix.rows(), block = matrix.row_share.block;
  for (std::int64_t column = 0; column < matrix.columns(); ++column) {
    const std::int64_t top = matrix.column_share.ToGlobal(column) * matrix.global_rows;
    for (std::int64_t row = 0; row < rows; row += block) {
      visit(matrix.column(column) + row * matrix.entry_bytes,
            (top + matrix.row_share.ToGlobal(row)) * matrix.entry_bytes,
            std::min(block, rows - row) * matrix.entry_bytes);
    }
  }
}

}  // namespace

Grid::Grid(const Functions& functions, mpi::Handle comm, const Problem& problem)
    : functions_(functions),
      context_(functions.Call<int>("Csys2blacs_handle", comm)),
      rows_(static_cast<int>(problem.grid_rows)),
      columns_(static_cast<int>(problem.grid_columns)) {
  functions_.Call("Cblacs_gridinit", &context_, "Row", rows_, columns_);
  functions_.Call("Cblacs_gridinfo", context_, &rows_, &columns_, &row_, &column_);
}

LocalMatrix Grid::Matrix(const Problem& problem, std::byte* data) const {
  const Share rows{problem.block, row_, rows_}, columns{problem.block, column_, columns_};
  return {data,
          problem.matrix_rows(),
          problem.matrix_columns(),
          problem.local_rows,
          problem.entry_bytes(),
          rows,
          columns};
}

LocalMatrix Grid::RightHandSide(const Problem& problem, std::byte* data) const {
  LocalMatrix matrix = Matrix(problem, data);
  matrix.global_rows = problem.rows;
  matrix.global_columns = problem.columns;
  matrix.stride = problem.other_local_rows;
  return matrix;
}

LocalMatrix Grid::Taus(const Problem& problem, std::byte* data) const {
  LocalMatrix matrix = Matrix(problem, data).Corner(1, problem.order);
  matrix.stride = 1;
  return matrix;
}

std::array<int, 9> Grid::Descriptor(const LocalMatrix& matrix) const {
  constexpr int kDense = 1, kFirstPlace = 0;
  const int rows = matrix.global_rows, columns = matrix.global_columns;
  const int block = matrix.row_share.block, stride = matrix.stride;
  return {kDense, context_, rows, columns, block, block, kFirstPlace, kFirstPlace, stride};
}

bool Grid::OnAll(bool is_so) const {
  double objections = is_so ? 0 : 1;
  Sum(&objections, 1);
  return objections == 0;
}

void Grid::Sum(double* numbers, std::size_t count) const {
  const int rows = static_cast<int>(count);
  functions_.Call("Cdgsum2d", context_, kWholeGrid, kDefaultTopology, rows, 1, numbers, rows,
                  kEveryProcess, kEveryProcess);
}

void Grid::Broadcast(void* data, std::size_t bytes) const {
  BroadcastIn(kWholeGrid, 0, 0, data, bytes);
}

void Grid::BroadcastInColumn(int row, void* data, std::size_t bytes) const {
  if (rows_ > 1) BroadcastIn("Column", row, column_, data, bytes);
}

void Grid::BroadcastInRow(int column, void* data, std::size_t bytes) const {
  if (columns_ > 1) BroadcastIn("Row", row_, column, data, bytes);
}

void Grid::BroadcastIn(const char* scope, int row, int column, void* data,
                       std::size_t bytes) const {
  const int rows = static_cast<int>(bytes / sizeof(int));
  if (row == row_ && column == column_) {
    functions_.Call("Cigebs2d", context_, scope, kDefaultTopology, rows, 1, data, rows);
  } else {
    functions_.Call("Cigebr2d", context_, scope, kDefaultTopology, rows, 1, data, rows, row,
                    column);
  }
}

// Entries of every type travel as integers.
void Grid::Transfer(const char* routine, const LocalMatrix& matrix, int row, int column) const {
  const std::size_t width = matrix.entry_bytes / sizeof(int);
  const int rows = matrix.rows() * width, columns = matrix.columns();
  const int stride = matrix.stride * width;
  if (rows > 0 && columns > 0)
    functions_.Call(routine, context_, rows, columns, matrix.data, stride, row, column);
}

void Grid::Gather(const LocalMatrix& matrix, std::byte* whole) const {
  if (!is_root()) return Transfer("Cigesd2d", matrix, 0, 0);
  const auto copy = [&](const std::byte* piece, std::size_t offset, std::size_t bytes) {
    std::memcpy(whole + offset, piece, bytes);
  };
  ForEachPiece(matrix, copy);
  std::vector<std::byte> buffer;
  for (int process = 1; process < rows_ * columns_; ++process) {
    const int row = process / columns_, column = process % columns_;
    const LocalMatrix theirs = BlocksOf(row, column, matrix, buffer);
    Transfer("Cigerv2d", theirs, row, column);
    ForEachPiece(theirs, copy);
  }
}

void Grid::Scatter(const LocalMatrix& matrix, const std::byte* whole) const {
  if (!is_root()) return Transfer("Cigerv2d", matrix, 0, 0);
  const auto copy = [&](std::byte* piece, std::size_t offset, std::size_t bytes) {
    std::memcpy(piece, whole + offset, bytes);
  };
  ForEachPiece(matrix, copy);
  std::vector<std::byte> buffer;
  for (int process = 1; process < rows_ * columns_; ++process) {
    const int row = process / columns_, column = process % columns_;
    const LocalMatrix theirs = BlocksOf(row, column, matrix, buffer);
    ForEachPiece(theirs, copy);
    Transfer("Cigesd2d", theirs, row, column);
    FinishSending();  // BLACS keeps a copy of each message until then.
  }
}

void Grid::FinishSending() const {
  constexpr int kWait = 1;
  functions_.Call("Cblacs_freebuff", context_, kWait);
}

}  // namespace jaxmpi::linalg
