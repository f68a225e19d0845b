// Each loop is written once, in plain C++. An instruction set's `Run` inlines it into a function
// compiled for that set, where the compiler vectorises it.
#include "xla_overlay/kernels/kernels.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "xla_overlay/kernels/half.h"
#include "xla_overlay/kernels/run_digest.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

#if defined(__clang__)
#define JAXMPI_NO_CARRIED_DEPENDENCE _Pragma("clang loop vectorize(assume_safety)")
#else
#define JAXMPI_NO_CARRIED_DEPENDENCE _Pragma("GCC ivdep")
#endif

namespace jaxmpi {
namespace {

constexpr std::size_t kBlockBytes = 4096;  // Partial results stay in the first-level cache.

template <typename T>
T Load(const std::byte* data, std::size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return value;
}

template <typename T>
void Store(std::byte* data, std::size_t index, T value) {
  std::memcpy(data + index * sizeof value, &value, sizeof value);
}

template <typename T>
struct Complex {
  T real, imag;
};

template <Op op, typename T>
T Combine(T a, T b) {
  // Integers wrap, as NumPy's do; `unsigned` keeps 16-bit products from overflowing an `int`.
  using Arithmetic = std::conditional_t<std::is_integral_v<T>, std::common_type_t<T, unsigned>, T>;
  if constexpr (op == Op::kSum) return static_cast<T>(Arithmetic(a) + Arithmetic(b));
  if constexpr (op == Op::kProduct) return static_cast<T>(Arithmetic(a) * Arithmetic(b));
  const T picked = (op == Op::kMin ? a < b : a > b) ? a : b;
  if constexpr (std::is_floating_point_v<T>) return std::isnan(a) ? a : picked;
  return picked;
}

template <Op op, typename T>
Complex<T> Combine(Complex<T> a, Complex<T> b) {
  if constexpr (op == Op::kSum) return {a.real + b.real, a.imag + b.imag};
  if constexpr (op == Op::kProduct) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }
  if (std::isnan(a.real) || std::isnan(a.imag)) return a;
  if (std::isnan(b.real) || std::isnan(b.imag)) return b;
  const bool less = a.real < b.real || (a.real == b.real && a.imag < b.imag);
  return less == (op == Op::kMin) ? a : b;
}

// How elements of type `Stored` are held while they are being combined.
template <typename T>
struct Plain {
  using Stored = T;
  static T Widen(T value) { return value; }
  static T Narrow(T value) { return value; }
};

template <typename Half>
struct Widened : Half {
  using Stored = std::uint16_t;
};

template <typename Format>
using Wide = decltype(Format::Widen(typename Format::Stored{}));

template <Op op, typename Out, typename Left, typename Right>
void CombineArrays(std::byte* out, const std::byte* left, const std::byte* right,
                   std::size_t count) {
  JAXMPI_NO_CARRIED_DEPENDENCE
  for (std::size_t i = 0; i < count; ++i) {
    const auto a = Left::Widen(Load<typename Left::Stored>(left, i));
    const auto b = Right::Widen(Load<typename Right::Stored>(right, i));
    Store(out, i, Out::Narrow(Combine<op>(a, b)));
  }
}

template <Op op, typename Format>
void Reduce(std::byte* out, const std::byte* const* inputs, std::size_t input_count,
            std::size_t bytes) {
  using Partial = Plain<Wide<Format>>;
  constexpr std::size_t kWidth = sizeof(typename Format::Stored);
  constexpr std::size_t kStep = kBlockBytes / sizeof(Wide<Format>) * kWidth;
  if (input_count == 2) {
    CombineArrays<op, Format, Format, Format>(out, inputs[0], inputs[1], bytes / kWidth);
    return;
  }
  alignas(64) std::byte partial[kBlockBytes];
  for (std::size_t at = 0; at < bytes; at += kStep) {
    const std::size_t count = std::min(kStep, bytes - at) / kWidth;
    CombineArrays<op, Partial, Format, Format>(partial, inputs[0] + at, inputs[1] + at, count);
    for (std::size_t i = 2; i + 1 < input_count; ++i) {
      CombineArrays<op, Partial, Partial, Format>(partial, partial, inputs[i] + at, count);
    }
    CombineArrays<op, Format, Partial, Format>(out + at, partial, inputs[input_count - 1] + at,
                                               count);
  }
}

template <Op op, typename Low, typename High>
void CombinePairs(std::byte* out, const std::byte* lows, const std::byte* highs,
                  const std::byte* pairs, std::size_t count) {
  JAXMPI_NO_CARRIED_DEPENDENCE
  for (std::size_t i = 0; i < count; ++i) {
    const auto pair = Load<std::uint32_t>(pairs, i);
    const float low = Low::Widen(Load<typename Low::Stored>(lows, i));
    const float high = High::Widen(Load<typename High::Stored>(highs, i));
    Store(out, i,
          Bfloat16Pair::Narrow(Combine<op>(low, Bfloat16Pair::Low::Widen(pair)),
                               Combine<op>(high, Bfloat16Pair::High::Widen(pair))));
  }
}

template <Op op>
void ReduceBfloat16(std::byte* out, const std::byte* const* inputs, std::size_t input_count,
                    std::size_t bytes) {
  using Low = Bfloat16Pair::Low;
  using High = Bfloat16Pair::High;
  using Float = Plain<float>;
  if (bytes % 4 != 0) {
    bytes -= 2;
    float last = Bfloat16::Widen(Load<std::uint16_t>(inputs[0], bytes / 2));
    for (std::size_t i = 1; i < input_count; ++i) {
      last = Combine<op>(last, Bfloat16::Widen(Load<std::uint16_t>(inputs[i], bytes / 2)));
    }
    Store(out, bytes / 2, Bfloat16::Narrow(last));
  }
  if (input_count == 2) {
    return CombinePairs<op, Low, High>(out, inputs[0], inputs[0], inputs[1], bytes / 4);
  }
  alignas(64) std::byte lows[kBlockBytes];
  alignas(64) std::byte highs[kBlockBytes];
  for (std::size_t at = 0; at < bytes; at += kBlockBytes) {
    const std::size_t count = std::min(kBlockBytes, bytes - at) / 4;
    CombineArrays<op, Float, Low, Low>(lows, inputs[0] + at, inputs[1] + at, count);
    CombineArrays<op, Float, High, High>(highs, inputs[0] + at, inputs[1] + at, count);
    for (std::size_t i = 2; i + 1 < input_count; ++i) {
      CombineArrays<op, Float, Float, Low>(lows, lows, inputs[i] + at, count);
      CombineArrays<op, Float, Float, High>(highs, highs, inputs[i] + at, count);
    }
    CombinePairs<op, Float, Float>(out + at, lows, highs, inputs[input_count - 1] + at, count);
  }
}

template <typename Half>
void WidenArray(std::byte* out, const std::byte* in, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) Store(out, i, Half::Widen(Load<std::uint16_t>(in, i)));
}

template <typename Half>
void NarrowArray(std::byte* out, const std::byte* in, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) Store(out, i, Half::Narrow(Load<float>(in, i)));
}

// SSE2 on x86-64 and NEON on aarch64: every such CPU has them.
struct Baseline {
  template <auto loop, typename... Arguments>
  __attribute__((flatten)) static void Run(Arguments... arguments) {
    loop(arguments...);
  }
  template <Op op>
  static constexpr Reducer kFloat16 = Run<Reduce<op, Widened<Float16>>>;
  static constexpr Converter kWidenFloat16 = Run<WidenArray<Float16>>;
  static constexpr Converter kNarrowFloat16 = Run<NarrowArray<Float16>>;
};

#if defined(__x86_64__)
// Compilers do not vectorise into F16C, so float16 goes through blocks converted by hand.
__attribute__((target("avx2,f16c"))) void WidenF16c(std::byte* out, const std::byte* in,
                                                    std::size_t count) {
  std::size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + 2 * i));
    _mm256_storeu_ps(reinterpret_cast<float*>(out + 4 * i), _mm256_cvtph_ps(halves));
  }
  WidenArray<Float16>(out + 4 * i, in + 2 * i, count - i);
}

__attribute__((target("avx2,f16c"))) void NarrowF16c(std::byte* out, const std::byte* in,
                                                     std::size_t count) {
  std::size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m256 floats = _mm256_loadu_ps(reinterpret_cast<const float*>(in + 4 * i));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 2 * i),
                     _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
  NarrowArray<Float16>(out + 2 * i, in + 4 * i, count - i);
}

// The usual case, all in registers. Returns how many bytes it did.
__attribute__((target("avx2,f16c"))) std::size_t AddF16c(std::byte* out, const std::byte* left,
                                                         const std::byte* right,
                                                         std::size_t bytes) {
  std::size_t at = 0;
  for (; at + 16 <= bytes; at += 16) {
    const __m256 a = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(left + at)));
    const __m256 b = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(right + at)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + at),
                     _mm256_cvtps_ph(a + b, _MM_FROUND_TO_NEAREST_INT));
  }
  return at;
}

template <Op op>
void ReduceF16c(std::byte* out, const std::byte* const* inputs, std::size_t input_count,
                std::size_t bytes) {
  using Float = Plain<float>;
  alignas(64) std::byte partial[kBlockBytes];
  alignas(64) std::byte next[kBlockBytes];
  const bool adds_two = op == Op::kSum && input_count == 2;
  for (std::size_t at = adds_two ? AddF16c(out, inputs[0], inputs[1], bytes) : 0; at < bytes;
       at += kBlockBytes / 2) {
    const std::size_t count = std::min(kBlockBytes / 2, bytes - at) / 2;
    WidenF16c(partial, inputs[0] + at, count);
    for (std::size_t i = 1; i < input_count; ++i) {
      WidenF16c(next, inputs[i] + at, count);
      CombineArrays<op, Float, Float, Float>(partial, partial, next, count);
    }
    NarrowF16c(out + at, partial, count);
  }
}

struct Avx2 {
  template <auto loop, typename... Arguments>
  __attribute__((target("avx2,f16c"), flatten)) static void Run(Arguments... arguments) {
    loop(arguments...);
  }
  template <Op op>
  static constexpr Reducer kFloat16 = Run<ReduceF16c<op>>;
  static constexpr Converter kWidenFloat16 = WidenF16c;
  static constexpr Converter kNarrowFloat16 = NarrowF16c;
};

struct Avx512 : Avx2 {
  template <auto loop, typename... Arguments>
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,f16c"), flatten)) static void Run(
      Arguments... arguments) {
    loop(arguments...);
  }
};

bool HasF16c() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
}
#endif

template <typename Isa, Op op, typename T>
constexpr Reducer kPlain = Isa::template Run<Reduce<op, Plain<T>>>;

// Wrapping sums and products have the same bits with and without a sign.
template <typename Isa, Op op, typename T>
constexpr Reducer kSigned =
    kPlain<Isa, op,
           std::conditional_t<op == Op::kMin || op == Op::kMax, T, std::make_unsigned_t<T>>>;

template <typename Isa, Op op>
Reducer ReducerOf(Type type) {
  constexpr Op kLogical = op == Op::kSum || op == Op::kMax ? Op::kMax : Op::kMin;
  // With AVX-512, GCC 12 fuses a complex product's multiply and add, although told not to.
  using ComplexIsa = std::conditional_t<op == Op::kProduct, Baseline, Isa>;
  switch (type) {
    case Type::kBool: return kPlain<Isa, kLogical, std::uint8_t>;
    case Type::kInt8: return kSigned<Isa, op, std::int8_t>;
    case Type::kUint8: return kPlain<Isa, op, std::uint8_t>;
    case Type::kInt16: return kSigned<Isa, op, std::int16_t>;
    case Type::kUint16: return kPlain<Isa, op, std::uint16_t>;
    case Type::kInt32: return kSigned<Isa, op, std::int32_t>;
    case Type::kUint32: return kPlain<Isa, op, std::uint32_t>;
    case Type::kInt64: return kSigned<Isa, op, std::int64_t>;
    case Type::kUint64: return kPlain<Isa, op, std::uint64_t>;
    case Type::kFloat16: return Isa::template kFloat16<op>;
    case Type::kBfloat16: return Isa::template Run<ReduceBfloat16<op>>;
    case Type::kFloat32: return kPlain<Isa, op, float>;
    case Type::kFloat64: return kPlain<Isa, op, double>;
    case Type::kComplex64: return kPlain<ComplexIsa, op, Complex<float>>;
    case Type::kComplex128: return kPlain<ComplexIsa, op, Complex<double>>;
    case Type::kRunDigest: return RunDigest::Reduce;
    case Type::kBytes: break;
  }
  return nullptr;
}

template <typename Isa>
Kernels KernelsOf(const char* name) {
  const auto reducer = [](Type type, Op op) -> Reducer {
    switch (op) {
      case Op::kSum: return ReducerOf<Isa, Op::kSum>(type);
      case Op::kProduct: return ReducerOf<Isa, Op::kProduct>(type);
      case Op::kMin: return ReducerOf<Isa, Op::kMin>(type);
      case Op::kMax: return ReducerOf<Isa, Op::kMax>(type);
    }
    return nullptr;
  };
  const auto widener = [](Type type) -> Converter {
    if (type == Type::kFloat16) return Isa::kWidenFloat16;
    return Isa::template Run<WidenArray<Bfloat16>>;
  };
  const auto narrower = [](Type type) -> Converter {
    if (type == Type::kFloat16) return Isa::kNarrowFloat16;
    return Isa::template Run<NarrowArray<Bfloat16>>;
  };
  return {name, reducer, widener, narrower};
}

std::vector<Kernels> DetectKernels() {
  std::vector<Kernels> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && HasF16c()) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      found.push_back(KernelsOf<Avx512>("avx512"));
    }
    found.push_back(KernelsOf<Avx2>("avx2"));
  }
  found.push_back(KernelsOf<Baseline>("portable"));
#else
  found.push_back(KernelsOf<Baseline>("neon"));
#endif
  return found;
}

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // MXCSR: flush to zero, denormals are zero.
std::uint64_t FloatMode() { return _mm_getcsr(); }
void SetFloatMode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
constexpr std::uint64_t kFlushBits = 1U << 24 | 1U << 19;  // FPCR: FZ, FZ16.
std::uint64_t FloatMode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void SetFloatMode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

}  // namespace

const std::vector<Kernels>& SupportedKernels() {
  static const auto* const kernels = new std::vector<Kernels>(DetectKernels());
  return *kernels;
}

ExactFloatMode::ExactFloatMode() : saved_(FloatMode()) {
  if ((saved_ & kFlushBits) != 0) SetFloatMode(saved_ & ~kFlushBits);
}

ExactFloatMode::~ExactFloatMode() {
  if ((saved_ & kFlushBits) != 0) SetFloatMode(saved_);
}

}  // namespace jaxmpi
