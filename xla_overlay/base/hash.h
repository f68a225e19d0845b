// Digests that are the same on every rank. None is zero, which stands for "no digest".
#pragma once

#include <cstdint>
#include <string_view>

namespace jaxmpi {

// SplitMix64's finaliser.
constexpr std::uint64_t Mix(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

template <typename... Numbers>
constexpr std::uint64_t Hash(Numbers... numbers) {
  std::uint64_t digest = 0;
  ((digest = Mix(digest + 0x9e3779b97f4a7c15 + static_cast<std::uint64_t>(numbers))), ...);
  return digest | 1;
}

constexpr std::uint64_t HashText(std::string_view text) {
  std::uint64_t digest = 1;
  for (const char letter : text) digest = Hash(digest, letter);
  return digest;
}

}  // namespace jaxmpi
