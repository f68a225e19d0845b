// A stable sort of rows by small numbers. XLA's sort compares, and takes ten times as long.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jaxmpi {

struct Buckets {
  const std::uint16_t* of_rows;  // Each is less than `count`.
  std::size_t rows, count;
  std::int64_t* sizes;  // One for each bucket.
};

// Fills in `sizes`.
void CountRows(const Buckets& buckets);

// Call it after CountRows. Rows of one bucket keep their order.
void SortRows(const Buckets& buckets, std::byte* to, const std::byte* from, std::size_t row_bytes);

}  // namespace jaxmpi
