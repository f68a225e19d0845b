#include "xla_overlay/kernels/counting_sort.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

namespace jaxmpi {
namespace {

template <typename Size>
void SortWith(const Buckets buckets, std::byte* to, const std::byte* from, Size row_bytes) {
  std::vector<std::byte*> starts(buckets.count);
  std::byte** const next = starts.data();
  for (std::size_t bucket = 0; bucket < buckets.count; ++bucket) {
    next[bucket] = to;
    to += buckets.sizes[bucket] * row_bytes;
  }
  for (std::size_t row = 0; row < buckets.rows; ++row, from += row_bytes) {
    std::byte*& place = next[buckets.of_rows[row]];
    std::byte* const here = place;
    place = here + row_bytes;
    std::memcpy(here, from, row_bytes);
  }
}

}  // namespace

void CountRows(const Buckets& buckets) {
  std::int64_t* const sizes = buckets.sizes;
  std::fill_n(sizes, buckets.count, 0);
  std::for_each_n(buckets.of_rows, buckets.rows, [sizes](std::uint16_t each) { ++sizes[each]; });
}

// A single number is copied without a call.
void SortRows(const Buckets& buckets, std::byte* to, const std::byte* from, std::size_t row_bytes) {
  if (row_bytes == 4) return SortWith(buckets, to, from, std::integral_constant<int, 4>{});
  if (row_bytes == 8) return SortWith(buckets, to, from, std::integral_constant<int, 8>{});
  SortWith(buckets, to, from, row_bytes);
}

}  // namespace jaxmpi
