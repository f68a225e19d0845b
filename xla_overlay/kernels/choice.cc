// Which set of kernels is in use. One is trusted only if it gives the plain set's bits here: a
// compiler, a hypervisor or the CPU itself may have a fault that no test of ours has met.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <random>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/report.h"
#include "xla_overlay/kernels/kernels.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kBytes = 688;  // Whole vectors of every width, and a rest.
using Sample = std::array<std::byte, kBytes>;

std::atomic<const Kernels*> in_use{nullptr};

// No float is NaN or above two. Which of two NaNs survives a sum is for the compiler to choose.
Sample Finite(std::minstd_rand& random, Type type) {
  Sample sample;
  for (std::byte& each : sample) each = static_cast<std::byte>(random() >> 8);
  for (std::size_t at = 1; type >= Type::kFloat16 && at < kBytes; at += 2) {
    sample[at] &= std::byte{0xbf};
  }
  return sample;
}

bool Reduces(const Kernels& tested, const Kernels& plain, Type type, std::minstd_rand& random) {
  Sample samples[] = {Finite(random, type), Finite(random, type), Finite(random, type)};
  const std::byte* inputs[] = {samples[0].data(), samples[1].data(), samples[2].data()};
  for (const Op op : {Op::kSum, Op::kProduct, Op::kMin, Op::kMax}) {
    // NaN must win. Only the usual one of float16 keeps its bits in every set.
    const std::uint16_t nan = type == Type::kFloat16 ? 0x7e00 : 0xffff;
    for (std::size_t at = 0; op == Op::kMin && at < 16; at += sizeof nan) {
      std::memcpy(&samples[0][at], &nan, sizeof nan);
    }
    for (const std::size_t count : {2, 3}) {
      Sample got{};
      Sample want{};
      tested.reducer(type, op)(got.data(), inputs, count, kBytes);
      plain.reducer(type, op)(want.data(), inputs, count, kBytes);
      if (got != want) return false;
    }
  }
  return true;
}

bool Converts(Converter tested, Converter plain, const Sample& sample) {
  Sample got{};
  Sample want{};
  tested(got.data(), sample.data(), kBytes / 4);
  plain(want.data(), sample.data(), kBytes / 4);
  return got == want;
}

}  // namespace

bool AgreesWithPlainKernels(const Kernels& tested) {
  const Kernels& plain = SupportedKernels().back();
  const ExactFloatMode exact;
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the same on every rank.
  for (int number = 0; static_cast<Type>(number) != Type::kBytes; ++number) {
    if (!Reduces(tested, plain, static_cast<Type>(number), random)) return false;
  }
  const Sample sample = Finite(random, Type::kFloat32);
  const auto converts = [&](Type type) {
    return Converts(tested.widener(type), plain.widener(type), sample) &&
           Converts(tested.narrower(type), plain.narrower(type), sample);
  };
  return converts(Type::kFloat16) && converts(Type::kBfloat16);
}

const Kernels& FirstSoundKernels(const std::vector<Kernels>& sets) {
  return *std::find_if(sets.begin(), sets.end() - 1, [](const Kernels& set) {
    if (AgreesWithPlainKernels(set)) return true;
    PrintLine(Join("jaxmpi: the ", set.name,
                   " kernels give wrong results on this CPU, so the next "
                   "set is used. Please report this"));
    return false;
  });
}

void UseKernels(std::string_view name) {
  std::string choices = "auto";
  for (const Kernels& set : SupportedKernels()) {
    const bool is_plain = &set == &SupportedKernels().back();
    choices += Join(", ", is_plain ? "portable" : set.name);
    if (name != (is_plain ? "portable" : set.name)) continue;
    if (!AgreesWithPlainKernels(set)) {
      Throw("the ", name,
            " kernels give wrong results on this CPU. Take vectors out of JAXMPI_TUNE.");
    }
    in_use = &set;
    return;
  }
  if (name != "auto") {
    Throw("JAXMPI_TUNE asks for vectors=", name, ", which this CPU lacks. Choose from ", choices,
          ".");
  }
  in_use = &FirstSoundKernels(SupportedKernels());
}

const Kernels& BestKernels() {
  if (in_use == nullptr) UseKernels("auto");
  return *in_use;
}

}  // namespace jaxmpi
