// Steps of the sharded operations for which XLA's own code takes several times as long.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace jaxmpi {

// A stable sort of rows by their buckets.
class CountingSort {
 public:
  // Each row's bucket is less than `count`. Writes the `count` sizes of the buckets.
  CountingSort(const std::uint16_t* buckets, std::size_t rows, std::size_t count,
               std::int64_t* sizes);

  void Apply(std::byte* to, const std::byte* from, std::size_t row_bytes) const;

 private:
  template <typename Visit>
  void ForEachRow(std::vector<std::size_t>& counters, const Visit& visit) const;

  const std::uint16_t* buckets_;
  std::size_t rows_;
  std::vector<std::size_t> starts_;  // For each bucket, and each part of the rows.
};

enum class Summed : std::int64_t { kInt32, kInt64, kFloat32, kFloat64 };  // NOLINT(*-enum-size)

struct Scan {
  Summed type;
  std::int64_t rows, length, is_reversed;
};

// The running sums of each row. Floats add up in 64 bits.
void Cumsum(const Scan& how, std::byte* to, const std::byte* from);

// Row i of the result is row places[i], which must exist.
void TakeRows(const std::int32_t* places, std::size_t count, std::byte* to, const std::byte* from,
              std::size_t row_bytes);

// It is the same on every machine of one byte order, and is computed as fast as memory is read.
std::uint64_t Digest(const std::byte* data, std::size_t bytes);

// Of an array of four dimensions. Steps are in bytes.
struct Transposition {
  struct Dimension {
    std::int64_t size, step_from, step_to;
  };
  // The last is contiguous where it is read, and the one before where it is written.
  std::array<Dimension, 4> dimensions;
};

void Transpose(const Transposition& how, std::byte* to, const std::byte* from);

}  // namespace jaxmpi
