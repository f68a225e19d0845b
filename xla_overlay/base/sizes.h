#pragma once

#include <algorithm>
#include <cstddef>

namespace jaxmpi {

inline constexpr std::size_t kCacheLine = 64;
inline constexpr std::size_t kPairOfLines = 2 * kCacheLine;  // CPUs prefetch a line's neighbour.

constexpr std::size_t DivideUp(std::size_t value, std::size_t by) { return (value + by - 1) / by; }
constexpr std::size_t RoundUp(std::size_t value, std::size_t to) {
  return DivideUp(value, to) * to;
}
constexpr std::size_t RoundDown(std::size_t value, std::size_t to) { return value / to * to; }

// Part `index` of `bytes` cut into `parts`, on cache-line boundaries.
struct Part {
  Part(std::size_t bytes, int parts, int index) {
    const std::size_t each = RoundUp(DivideUp(bytes, parts), kCacheLine);
    offset = std::min(bytes, each * index);
    size = std::min(each, bytes - offset);
  }
  std::size_t offset, size;
};

// An empty message takes a step too, so that disagreement about it shows.
template <typename Step>
void ForEachChunk(std::size_t bytes, std::size_t chunk, const Step& step) {
  std::size_t at = 0;
  do {
    step(at, std::min(chunk, bytes - at));
    at += chunk;
  } while (at < bytes);
}

}  // namespace jaxmpi
