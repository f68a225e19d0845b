#include "xla_overlay/kernels/arrays.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "xla_overlay/base/hash.h"
#include "xla_overlay/base/sizes.h"

namespace jaxmpi {
namespace {

// A counter's update waits for the one before. Parts with counters of their own go side by side.
constexpr std::size_t kParts = 4;

// Rows that are read side by side. More would evict each other, if a power of two apart.
constexpr std::int64_t kStrip = 8;

// Rows that are on their way from memory at a time.
constexpr std::size_t kAhead = 24;

// With a constant size, a single number is copied without a call.
template <typename Work>
void WithSize(std::size_t bytes, const Work& work) {
  if (bytes == 4) return work(std::integral_constant<std::size_t, 4>{});
  if (bytes == 8) return work(std::integral_constant<std::size_t, 8>{});
  if (bytes == 16) return work(std::integral_constant<std::size_t, 16>{});
  work(bytes);
}

using Dimension = Transposition::Dimension;

template <typename Size>
void TransposeByNumbers(Dimension rows, Dimension columns, std::byte* to, const std::byte* from,
                        Size bytes) {
  for (std::int64_t top = 0; top < rows.size; top += kStrip) {
    const std::int64_t height = std::min(kStrip, rows.size - top);
    for (std::int64_t column = 0; column < columns.size; ++column) {
      const std::byte* const read = from + top * rows.step_from + column * bytes;
      std::byte* const written = to + column * columns.step_to + top * bytes;
      for (std::int64_t row = 0; row < height; ++row)
        std::memcpy(written + row * bytes, read + row * rows.step_from, bytes);
    }
  }
}

// A tile is a square whose rows are cache lines. Each line is then read or written in one go, so it
// does no harm that lines a power of two apart evict each other.
template <std::size_t bytes>
void TransposeByTiles(Dimension rows, Dimension columns, std::byte* to, const std::byte* from) {
  constexpr std::int64_t kSide = kCacheLine / bytes, kTilesAhead = 2;
  // The inner loop goes along the shorter side. No processor foresees the outer one's long steps.
  const bool is_tall = rows.size >= columns.size;
  const std::int64_t ahead_from = kTilesAhead * kSide * (is_tall ? rows.step_from : bytes);
  const std::int64_t ahead_to = kTilesAhead * kSide * (is_tall ? bytes : columns.step_to);
  const auto [shorter, longer] = std::minmax(rows.size, columns.size);
  for (std::int64_t outer = 0; outer < longer; outer += kSide) {
    const std::int64_t has_more = static_cast<int>(outer + kTilesAhead * kSide < longer);
    for (std::int64_t inner = 0; inner < shorter; inner += kSide) {
      const std::int64_t top = is_tall ? outer : inner, left = is_tall ? inner : outer;
      const std::byte* const read = from + top * rows.step_from + left * bytes;
      std::byte* const written = to + left * columns.step_to + top * bytes;
      std::byte tile[kSide][kCacheLine];
      for (std::int64_t line = 0; line < kSide; ++line) {
        std::memcpy(tile[line], read + line * rows.step_from, kCacheLine);
        __builtin_prefetch(read + line * rows.step_from + has_more * ahead_from, 0, 2);
        __builtin_prefetch(written + line * columns.step_to + has_more * ahead_to, 0, 2);
      }
      for (std::int64_t line = 0; line < kSide; ++line) {
#pragma GCC unroll 16
        for (std::int64_t at = 0; at < kSide; ++at)
          std::memcpy(written + line * columns.step_to + at * bytes, tile[at] + line * bytes,
                      bytes);
      }
    }
  }
}

template <typename Size>
void TransposeMatrix(Dimension rows, Dimension columns, std::byte* to, const std::byte* from,
                     Size bytes) {
  Dimension tiled_rows = rows, tiled_columns = columns;
  if constexpr (std::is_integral_v<Size>) {
    tiled_rows.size = tiled_columns.size = 0;
  } else {
    tiled_rows.size = RoundDown(rows.size, kCacheLine / bytes);
    tiled_columns.size = RoundDown(columns.size, kCacheLine / bytes);
    TransposeByTiles<Size::value>(tiled_rows, tiled_columns, to, from);
  }
  // What is left lies to the right of the tiles, and below them.
  const std::int64_t top = tiled_rows.size, left = tiled_columns.size;
  TransposeByNumbers(tiled_rows, {columns.size - left, columns.step_from, columns.step_to},
                     to + left * columns.step_to, from + left * bytes, bytes);
  TransposeByNumbers({rows.size - top, rows.step_from, rows.step_to}, columns, to + top * bytes,
                     from + top * rows.step_from, bytes);
}

template <typename Number, typename Sum = Number>
void CumsumOf(const Scan how, std::byte* to, const std::byte* from) {
  const std::int64_t step = how.is_reversed != 0 ? -1 : 1;
  for (std::int64_t row = 0; row < how.rows; ++row) {
    Sum sum = 0;
    std::int64_t at = row * how.length + (step < 0 ? how.length - 1 : 0);
    for (std::int64_t left = how.length; left > 0; --left, at += step) {
      sum += reinterpret_cast<const Number*>(from)[at];
      reinterpret_cast<Number*>(to)[at] = static_cast<Number>(sum);
    }
  }
}

}  // namespace

// Calls `visit` with each row and its counter's value, and then adds one to that.
template <typename Visit>
void CountingSort::ForEachRow(std::vector<std::size_t>& counters, const Visit& visit) const {
  const std::uint16_t* const buckets = buckets_;
  std::size_t* const all = counters.data();
  const std::size_t length = rows_ / kParts;
  for (std::size_t row = 0; row < length; ++row) {
    std::size_t at[kParts], value[kParts];
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kParts; ++part) {
      at[part] = buckets[part * length + row] * kParts + part;
      value[part] = all[at[part]];
    }
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kParts; ++part) {
      all[at[part]] = value[part] + 1;
      visit(part * length + row, value[part]);
    }
  }
  for (std::size_t row = kParts * length; row < rows_; ++row)
    visit(row, all[buckets[row] * kParts + kParts - 1]++);
}

CountingSort::CountingSort(const std::uint16_t* buckets, std::size_t rows, std::size_t count,
                           std::int64_t* sizes)
    : buckets_(buckets), rows_(rows), starts_(count * kParts) {
  ForEachRow(starts_, [](std::size_t, std::size_t) {});
  std::fill_n(sizes, count, 0);
  std::size_t start = 0;
  for (std::size_t at = 0; at < starts_.size(); ++at) {
    sizes[at / kParts] += static_cast<std::int64_t>(starts_[at]);
    start += std::exchange(starts_[at], start);
  }
}

void CountingSort::Apply(std::byte* to, const std::byte* from, std::size_t row_bytes) const {
  std::vector<std::size_t> next = starts_;
  WithSize(row_bytes, [&](auto bytes) {
    ForEachRow(next, [=](std::size_t row, std::size_t place) {
      std::memcpy(to + place * bytes, from + row * bytes, bytes);
    });
  });
}

void Cumsum(const Scan& how, std::byte* to, const std::byte* from) {
  if (how.type == Summed::kInt32) return CumsumOf<std::uint32_t>(how, to, from);
  if (how.type == Summed::kInt64) return CumsumOf<std::uint64_t>(how, to, from);
  if (how.type == Summed::kFloat32) return CumsumOf<float, double>(how, to, from);
  CumsumOf<double>(how, to, from);
}

void TakeRows(const std::int32_t* places, std::size_t count, std::byte* to, const std::byte* from,
              std::size_t row_bytes) {
  WithSize(row_bytes, [=](auto bytes) {
    for (std::size_t row = 0; row < count; ++row) {
      __builtin_prefetch(from + places[std::min(row + kAhead, count - 1)] * bytes);
      std::memcpy(to + row * bytes, from + places[row] * bytes, bytes);
    }
  });
}

std::uint64_t Digest(const std::byte* data, std::size_t bytes) {
  // The lanes do not wait for each other. Each step can be undone, so one changed word shows.
  using Lanes = std::array<std::uint64_t, 8>;
  Lanes lanes{};
  const auto add = [&lanes](const std::byte* from, std::size_t count) {
    Lanes words{};
    std::memcpy(words.data(), from, count);
    for (std::size_t at = 0; at < lanes.size(); ++at) {
      const std::uint64_t product = (lanes[at] ^ words[at]) * 0x9e3779b97f4a7c15;
      lanes[at] = product ^ (product >> 29);
    }
  };
  std::size_t done = 0;
  for (; done + sizeof lanes <= bytes; done += sizeof lanes) add(data + done, sizeof lanes);
  add(data + done, bytes - done);
  std::uint64_t digest = 0;
  for (const std::uint64_t lane : lanes) digest = Mix(digest + lane);
  return digest;
}

void Transpose(const Transposition& how, std::byte* to, const std::byte* from) {
  const auto& all = how.dimensions;
  WithSize(all[3].step_from, [&](auto bytes) {
    for (std::int64_t outer = 0; outer < all[0].size; ++outer) {
      for (std::int64_t inner = 0; inner < all[1].size; ++inner) {
        TransposeMatrix(all[2], all[3], to + outer * all[0].step_to + inner * all[1].step_to,
                        from + outer * all[0].step_from + inner * all[1].step_from, bytes);
      }
    }
  });
}

}  // namespace jaxmpi
