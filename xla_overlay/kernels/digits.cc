#include "xla_overlay/kernels/digits.h"

#include <algorithm>
#include <limits>

namespace jaxmpi {
namespace {

template <typename Word>
constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);

// XLA's own comparisons take a subnormal number for zero too.
template <typename Float, typename Word>
Word OrderOfFloat(Word bits) {
  constexpr Word kLeastNormal = Word{1} << (std::numeric_limits<Float>::digits - 1);
  constexpr Word kInfinity = kSign<Word> - kLeastNormal;
  const Word size = bits & ~kSign<Word>;
  const Word ordered = bits >= kSign<Word> ? ~bits : bits ^ kSign<Word>;
  const Word number = size < kLeastNormal ? kSign<Word> : ordered;
  return size > kInfinity ? ~Word{0} : number;
}

// Calls `work` with the keys in their type, and a function that gives the digit of one.
template <typename Work>
void WithDigits(const Digit& digit, std::int64_t shift, const std::byte* keys, const Work& work) {
  const unsigned mask = (1U << digit.bits) - 1;
  const auto with = [&](auto zero, auto order) {
    using Word = decltype(zero);
    work(reinterpret_cast<const Word*>(keys),
         [=](Word key) { return static_cast<unsigned>(order(key) >> shift) & mask; });
  };
  const auto with_integers = [&](auto zero) {
    using Word = decltype(zero);
    const Word sign = digit.kind == KeyKind::kSigned ? kSign<Word> : 0;
    with(zero, [sign](Word key) { return static_cast<Word>(key ^ sign); });
  };
  if (digit.kind == KeyKind::kFloat && digit.key_bytes == 4)
    return with(std::uint32_t{}, [](std::uint32_t key) { return OrderOfFloat<float>(key); });
  if (digit.kind == KeyKind::kFloat)
    return with(std::uint64_t{}, [](std::uint64_t key) { return OrderOfFloat<double>(key); });
  if (digit.key_bytes == 1) return with_integers(std::uint8_t{});
  if (digit.key_bytes == 2) return with_integers(std::uint16_t{});
  if (digit.key_bytes == 4) return with_integers(std::uint32_t{});
  with_integers(std::uint64_t{});
}

}  // namespace

void Digits(const Digit& digit, std::int64_t shift, std::uint16_t* to, const std::byte* keys,
            std::size_t count) {
  WithDigits(digit, shift, keys, [=](const auto* words, auto digit_of) {
    std::transform(words, words + count, to, digit_of);
  });
}

void CountLesserDigits(const DigitSearch& search, std::int64_t shift, std::int64_t* counts,
                       const std::byte* keys, const std::int64_t* low, const std::int64_t* high) {
  WithDigits(search.digit, shift, keys, [&](const auto* words, auto digit_of) {
    for (std::int64_t range = 0; range < search.ranges; ++range) {
      const auto* const row = words + range % search.rows * search.length;
      const auto* next = row + low[range];
      for (unsigned number = 0; number <= 1U << search.digit.bits; ++number) {
        const auto is_less = [&](auto key) { return digit_of(key) < number; };
        next = std::partition_point(next, row + high[range], is_less);
        *counts++ = next - (row + low[range]);
      }
    }
  });
}

}  // namespace jaxmpi
