// Conversions of 16-bit floats, free of branches so that loops over them vectorise.
#pragma once

#include <cstdint>
#include <cstring>

namespace jaxmpi {

template <typename To, typename From>
inline To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct Bfloat16 {
  static float Widen(std::uint16_t bits) { return BitCast<float>(std::uint32_t{bits} << 16); }

  // To the nearest, and to even on a tie. The result is the high half.
  static std::uint32_t Round(float value) {
    const auto bits = BitCast<std::uint32_t>(value);
    return bits + 0x7fff + ((bits >> 16) & 1);
  }

  static std::uint16_t Narrow(float value) {
    const std::uint32_t nearest_even = Round(value);
    const std::uint32_t quiet_nan = BitCast<std::uint32_t>(value) | 0x400000;
    return static_cast<std::uint16_t>((value != value ? quiet_nan : nearest_even) >> 16);
  }
};

// Two bfloat16 in a word. Taking them apart so needs no shuffle, unlike widening an array.
struct Bfloat16Pair {
  struct Low {
    using Stored = std::uint32_t;
    static float Widen(std::uint32_t pair) { return BitCast<float>(pair << 16); }
  };
  struct High {
    using Stored = std::uint32_t;
    static float Widen(std::uint32_t pair) { return BitCast<float>(pair & 0xffff0000); }
  };

  // Only for results of arithmetic on bfloat16: their NaNs have no low bits that could carry.
  static std::uint32_t Narrow(float low, float high) {
    return Bfloat16::Round(low) >> 16 | (Bfloat16::Round(high) & 0xffff0000);
  }
};

struct Float16 {
#if defined(__aarch64__)
  static float Widen(std::uint16_t bits) {
    __fp16 value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  static std::uint16_t Narrow(float value) {
    const __fp16 narrow = value;
    std::uint16_t bits;
    std::memcpy(&bits, &narrow, sizeof bits);
    return bits;
  }
#else
  static float Widen(std::uint16_t bits) {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t shifted = (bits & 0x7fffU) << 13;
    // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
    const auto finite = BitCast<std::uint32_t>(BitCast<float>(shifted) * 0x1p112F);
    return BitCast<float>(sign | (shifted >= 0x0f800000 ? shifted | 0x7f800000 : finite));
  }

  static std::uint16_t Narrow(float value) {
    const auto bits = BitCast<std::uint32_t>(value);
    const std::uint32_t size = bits & 0x7fffffff;
    // Floats near 0.5 are as far apart as subnormal halves, so this sum does the rounding.
    const auto subnormal = BitCast<std::uint32_t>(BitCast<float>(size) + 0.5F) - 0x3f000000;
    const std::uint32_t normal = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13;
    const std::uint32_t beyond = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    const std::uint32_t within = size < 0x38800000 ? subnormal : normal;
    return static_cast<std::uint16_t>(((bits >> 16) & 0x8000) |
                                      (size >= 0x47800000 ? beyond : within));
  }
#endif
};

}  // namespace jaxmpi
