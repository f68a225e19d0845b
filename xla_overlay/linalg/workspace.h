// The arrays that ScaLAPACK's routines work in.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>

#include "xla_overlay/linalg/problem.h"

namespace jaxmpi::linalg {

// With this size of its workspace, a routine only writes the size that it wants into it.
inline constexpr int kQuery = -1;
inline constexpr std::size_t kAnswerBytes = 1024;

// An array that is not filled, so that only what the library uses takes memory.
class Workspace {
 public:
  Workspace(std::int64_t wanted, std::size_t width)
      : size(static_cast<int>(std::min<std::int64_t>(wanted, std::numeric_limits<int>::max()))),
        data(new std::byte[size * width]) {}

  const int size;
  const std::unique_ptr<std::byte[]> data;
};

// A query's answer is a floating number, which single precision may have rounded down. An answer
// that no integer can hold counts for nothing.
inline std::int64_t SizeIn(const Problem& problem, const void* answer) {
  const double size = problem.is_double() ? *static_cast<const double*>(answer)
                                          : *static_cast<const float*>(answer);
  if (!(size > 0 && size <= std::numeric_limits<int>::max())) return 0;
  return static_cast<std::int64_t>(size * (1 + 4.0 * std::numeric_limits<float>::epsilon())) + 1;
}

}  // namespace jaxmpi::linalg
