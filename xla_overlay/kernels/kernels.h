// Element-wise reductions, vectorised for the CPU found at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "xla_overlay/base/call.h"

namespace jaxmpi {

// Combines two or more inputs, in order. Any alignment will do, and `out` may be one of them.
using Reducer = void (*)(std::byte* out, const std::byte* const* inputs, std::size_t input_count,
                         std::size_t bytes);
using Converter = void (*)(std::byte* out, const std::byte* in, std::size_t count);

struct Kernels {
  const char* name;
  Reducer (*reducer)(Type, Op);  // Null for Type::kBytes.
  Converter (*widener)(Type);    // From a 16-bit float to float32.
  Converter (*narrower)(Type);
};

// Those that this CPU can run: the fastest first, and the plain one last.
const std::vector<Kernels>& SupportedKernels();
bool AgreesWithPlainKernels(const Kernels& tested);
// Prints a line for each that it passes over.
const Kernels& FirstSoundKernels(const std::vector<Kernels>& sets);

// Takes a set's name, "portable" for the plain one, or "auto".
void UseKernels(std::string_view name);
const Kernels& BestKernels();

// XLA's threads flush subnormals to zero and other threads do not. Members must agree, with each
// other and with NumPy, so reductions run in the default mode.
class ExactFloatMode {
 public:
  ExactFloatMode();
  ~ExactFloatMode();
  ExactFloatMode(const ExactFloatMode&) = delete;
  ExactFloatMode& operator=(const ExactFloatMode&) = delete;

 private:
  std::uint64_t saved_;
};

}  // namespace jaxmpi
