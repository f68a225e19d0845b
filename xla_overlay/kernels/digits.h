// The digits of a sort's keys. XLA would take several times as long to compile these steps.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jaxmpi {

enum class KeyKind : std::int64_t { kUnsigned, kSigned, kFloat };  // NOLINT(*-enum-size)

// A key is taken for an unsigned integer of the same order, in which all zeros are equal and NaNs
// come last. Its digit is `bits` of that integer.
struct Digit {
  KeyKind kind;
  std::int64_t key_bytes;  // 1, 2, 4 or 8, and for a float 4 or 8.
  std::int64_t bits;
};

void Digits(const Digit& digit, std::int64_t shift, std::uint16_t* to, const std::byte* keys,
            std::size_t count);

struct DigitSearch {
  Digit digit;
  std::int64_t rows, length;  // Of the keys.
  std::int64_t ranges;        // Range i lies in row i % rows.
};

// The keys of each range from `low` up to `high` are sorted by their digits. For each range, and
// each number from 0 to 2^bits, this counts the keys whose digit is less.
void CountLesserDigits(const DigitSearch& search, std::int64_t shift, std::int64_t* counts,
                       const std::byte* keys, const std::int64_t* low, const std::int64_t* high);

}  // namespace jaxmpi
