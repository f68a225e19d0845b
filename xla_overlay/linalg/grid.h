// The grid of all processes, and the block-cyclic distribution of a matrix over it.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "xla_overlay/linalg/functions.h"
#include "xla_overlay/linalg/problem.h"
#include "xla_overlay/mpi/library.h"

namespace jaxmpi::linalg {

// The rows of a matrix that belong to one row of the grid, or the columns to one of its columns.
struct Share {
  std::int64_t block, place, places;

  // How many of them come before that row or column of the whole matrix.
  std::int64_t CountBefore(std::int64_t index) const {
    const std::int64_t cycle = block * places;
    return index / cycle * block +
           std::clamp<std::int64_t>(index % cycle - place * block, 0, block);
  }
  std::int64_t ToGlobal(std::int64_t local) const {
    return (local / block * places + place) * block + local % block;
  }
};

// One process's blocks of a matrix. Rows and columns of padding follow them, with any content.
struct LocalMatrix {
  std::byte* data;
  std::int64_t global_rows, global_columns;
  std::int64_t stride;  // From one column to the next, in entries.
  std::size_t entry_bytes;
  Share row_share, column_share;

  std::int64_t rows() const { return row_share.CountBefore(global_rows); }
  std::int64_t columns() const { return column_share.CountBefore(global_columns); }
  template <typename Entry = std::byte>
  Entry* column(std::int64_t local) const {
    return reinterpret_cast<Entry*>(data + local * stride * entry_bytes);
  }
  // The matrix of that size which starts at the same entry.
  LocalMatrix Corner(std::int64_t height, std::int64_t width) const {
    return {data, height, width, stride, entry_bytes, row_share, column_share};
  }
};

// All processes take part in each sum, broadcast, gather and scatter.
class Grid {
 public:
  Grid(const Functions& functions, mpi::Handle comm, const Problem& problem);

  bool is_root() const { return row_ == 0 && column_ == 0; }

  LocalMatrix Matrix(const Problem& problem, std::byte* data) const;
  LocalMatrix RightHandSide(const Problem& problem, std::byte* data) const;
  // The reflectors' factors as one row, which belongs to the first row of the grid.
  LocalMatrix Taus(const Problem& problem, std::byte* data) const;
  std::array<int, 9> Descriptor(const LocalMatrix& matrix) const;

  bool OnAll(bool is_so) const;
  void Sum(double* numbers, std::size_t count) const;
  void Broadcast(void* data, std::size_t bytes) const;  // From the root, in multiples of 4.
  // Among the processes of one column or row of the grid, from the one at that place in it.
  void BroadcastInColumn(int row, void* data, std::size_t bytes) const;
  void BroadcastInRow(int column, void* data, std::size_t bytes) const;

  // Only the root's `whole` is used. It has no padding.
  void Gather(const LocalMatrix& matrix, std::byte* whole) const;
  void Scatter(const LocalMatrix& matrix, const std::byte* whole) const;

  // BLACS returns before a message has left, and MPI may move it only while it is called.
  void FinishSending() const;

 private:
  void BroadcastIn(const char* scope, int row, int column, void* data, std::size_t bytes) const;
  // BLACS's routine that sends or receives the blocks, and the other process's place.
  void Transfer(const char* routine, const LocalMatrix& matrix, int row, int column) const;

  const Functions& functions_;
  int context_, rows_, columns_, row_ = 0, column_ = 0;
};

}  // namespace jaxmpi::linalg
