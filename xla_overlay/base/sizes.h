#pragma once

#include <cstddef>

namespace jaxmpi {

inline constexpr std::size_t kCacheLine = 64;

constexpr std::size_t DivideUp(std::size_t value, std::size_t by) { return (value + by - 1) / by; }
constexpr std::size_t RoundUp(std::size_t value, std::size_t to) {
  return DivideUp(value, to) * to;
}
constexpr std::size_t RoundDown(std::size_t value, std::size_t to) { return value / to * to; }

}  // namespace jaxmpi
