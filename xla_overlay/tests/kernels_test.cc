// Every set of kernels that this CPU can run, against scalar arithmetic and against each other.
#include "xla_overlay/kernels/kernels.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "xla_overlay/kernels/arrays.h"
#include "xla_overlay/kernels/half.h"
#include "xla_overlay/tests/check.h"

namespace jaxmpi {
namespace {

using Bytes = std::vector<std::byte>;

float HalfByDefinition(unsigned bits) {
  const int exponent = static_cast<int>(bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

template <typename To, typename From>
std::vector<To> Convert(Converter convert, const std::vector<From>& from) {
  std::vector<To> to(from.size());
  convert(reinterpret_cast<std::byte*>(to.data()), reinterpret_cast<const std::byte*>(from.data()),
          from.size());
  return to;
}

// Every 16-bit value widens exactly, and every midpoint and its neighbours round as they should.
void TestHalves(const Kernels& kernels, Type type, unsigned infinity) {
  std::vector<std::uint16_t> all(1 << 16);
  for (std::size_t bits = 0; bits < all.size(); ++bits) all[bits] = bits;
  const auto wide = Convert<float>(kernels.widener(type), all);
  const auto back = Convert<std::uint16_t>(kernels.narrower(type), wide);
  for (const unsigned bits : all) {
    const float want = type == Type::kFloat16 ? HalfByDefinition(bits) : BitCast<float>(bits << 16);
    CHECK(std::isnan(want) ? std::isnan(wide[bits]) : wide[bits] == want, kernels.name, bits);
    CHECK(std::isnan(want) ? (back[bits] & 0x7fff) > infinity : back[bits] == bits, kernels.name,
          bits);
  }
  std::vector<float> probes;
  std::vector<std::uint16_t> want;
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const bool last = bits + 1 == infinity;
    const float gap = last ? wide[bits] - wide[bits - 1] : wide[bits + 1] - wide[bits];
    const float middle = wide[bits] + gap / 2;
    probes.insert(probes.end(),
                  {std::nextafter(middle, 0.F), middle, std::nextafter(middle, INFINITY)});
    for (const unsigned rounded : {bits, bits + bits % 2, bits + 1}) want.push_back(rounded);
  }
  CHECK(Convert<std::uint16_t>(kernels.narrower(type), probes) == want, kernels.name, Name(type));
}

// Reductions round in a shorter way than the converters, and must agree with them on any bits.
void TestHalfReductions(const Kernels& kernels, Type type, unsigned infinity) {
  constexpr std::size_t kCount = 100001;
  std::mt19937 random(2);
  for (int round = 0; round < 3 * kOpCount; ++round) {
    const auto op = static_cast<Op>(round % kOpCount);
    std::vector<std::vector<std::uint16_t>> halves(2 + round / kOpCount);
    std::vector<std::vector<float>> floats;
    std::vector<const std::byte*> narrow, wide;
    floats.reserve(halves.size());
    for (auto& array : halves) {
      for (std::size_t i = 0; i < kCount; ++i) array.push_back(random());
      floats.push_back(Convert<float>(kernels.widener(type), array));
      narrow.push_back(reinterpret_cast<const std::byte*>(array.data()));
      wide.push_back(reinterpret_cast<const std::byte*>(floats.back().data()));
    }
    kernels.reducer(type, op)(reinterpret_cast<std::byte*>(halves[0].data()), narrow.data(),
                              narrow.size(), 2 * kCount);
    kernels.reducer(Type::kFloat32, op)(reinterpret_cast<std::byte*>(floats[0].data()), wide.data(),
                                        wide.size(), 4 * kCount);
    const auto want = Convert<std::uint16_t>(kernels.narrower(type), floats[0]);
    for (std::size_t i = 0; i < kCount; ++i) {
      const std::uint16_t got = halves[0][i];
      CHECK(std::isnan(floats[0][i]) ? (got & 0x7fffU) > infinity : got == want[i], kernels.name,
            " ", Name(type), " ", Name(op), " at ", i);
    }
  }
}

template <typename T>
T Reduced(const Kernels& kernels, Type type, Op op, const std::vector<T>& values) {
  std::vector<std::vector<T>> arrays;
  std::vector<const std::byte*> inputs;
  arrays.reserve(values.size());
  inputs.reserve(values.size());
  for (const T value : values) {
    inputs.push_back(reinterpret_cast<const std::byte*>(arrays.emplace_back(131, value).data()));
  }
  std::vector<T> out(131);
  kernels.reducer(type, op)(reinterpret_cast<std::byte*>(out.data()), inputs.data(), inputs.size(),
                            out.size() * sizeof(T));
  CHECK(out.front() == out.back() || std::isnan(out.back()), "the tail differs");
  return out.front();
}

void TestPromises(const Kernels& k) {
  for (const Op op : {Op::kMin, Op::kMax}) {
    CHECK(std::isnan(Reduced<float>(k, Type::kFloat32, op, {NAN, 1})), k.name);
    CHECK(std::isnan(Reduced<double>(k, Type::kFloat64, op, {1, NAN, 2})), k.name);
  }
  CHECK(Reduced<std::uint32_t>(k, Type::kUint32, Op::kMax, {1, 0x80000005}) == 0x80000005, k.name);
  CHECK(Reduced<std::int8_t>(k, Type::kInt8, Op::kSum, {100, 100}) == -56, k.name);
  CHECK(Reduced<std::uint16_t>(k, Type::kUint16, Op::kProduct, {65535, 65535}) == 1, k.name);
  // 2048 + 1 + 1 is 2050 only if the sum is kept in 32 bits.
  CHECK(Reduced<std::uint16_t>(k, Type::kFloat16, Op::kSum, {0x6800, 0x3c00, 0x3c00}) == 0x6801,
        k.name);
  CHECK(Reduced<std::uint16_t>(k, Type::kBfloat16, Op::kSum, {0x4380, 0x3f80, 0x3f80}) == 0x4381,
        k.name);
}

void TestSameBits(const Kernels& kernels, const Kernels& baseline) {
  std::mt19937 random(1);
  for (int round = 0; round < 1500; ++round) {
    const auto type = static_cast<Type>(round % (kTypeCount - 1));
    const auto op = static_cast<Op>(random() % kOpCount);
    const std::size_t bytes = random() % 1500 * Width(type);
    std::vector<Bytes> arrays(2 + random() % 4, Bytes(bytes + 8));
    std::vector<const std::byte*> inputs;
    for (Bytes& array : arrays) {
      // Without this bit no float is NaN, whose payload depends on the instruction.
      for (std::byte& byte : array) byte = static_cast<std::byte>(random() & 0xbf);
      inputs.push_back(array.data() + random() % 8);
    }
    Bytes got(bytes + 1);
    Bytes want(bytes + 1);
    kernels.reducer(type, op)(got.data() + 1, inputs.data(), inputs.size(), bytes);
    baseline.reducer(type, op)(want.data() + 1, inputs.data(), inputs.size(), bytes);
    CHECK(got == want, kernels.name, " ", Name(type), " ", Name(op));
  }
}

void TestAFaultySetIsPassedOver() {
  Kernels faulty = SupportedKernels().back();
  faulty.name = "deliberately faulty";
  faulty.reducer = [](Type type, Op op) {
    return SupportedKernels().back().reducer(type == Type::kUint64 ? Type::kInt64 : type, op);
  };
  const std::vector<Kernels> sets{faulty, SupportedKernels().front(), SupportedKernels().back()};
  CHECK(&FirstSoundKernels(sets) == &sets[1], FirstSoundKernels(sets).name);
}

template <typename Number>
std::byte* DataOf(std::vector<Number>& numbers) {
  return reinterpret_cast<std::byte*>(numbers.data());
}

void TestRowsAreSortedStablyAndTaken(std::size_t rows) {
  std::vector<std::uint16_t> buckets(rows);
  for (std::size_t row = 0; row < rows; ++row) buckets[row] = row * 7 % 5;
  std::vector<std::int32_t> order(rows), sorted(rows);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::int64_t> sizes(6, -1);
  const CountingSort sort(buckets.data(), rows, sizes.size(), sizes.data());
  sort.Apply(DataOf(sorted), DataOf(order), sizeof order[0]);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return buckets[a] < buckets[b]; });
  CHECK(sorted == order, rows);
  CHECK(sizes[2] == std::count(buckets.begin(), buckets.end(), 2) && sizes[5] == 0, rows);

  std::vector<std::uint16_t> taken(rows);
  TakeRows(sorted.data(), rows, DataOf(taken), DataOf(buckets), sizeof taken[0]);
  std::sort(buckets.begin(), buckets.end());
  CHECK(taken == buckets, rows);
}

void TestMatricesAreTransposedAndSummed() {
  std::vector<float> matrices(66), result(66);  // Two of 11 rows and 3 columns.
  std::iota(matrices.begin(), matrices.end(), 0.0F);
  Transpose({{{{1, 0, 0}, {2, 132, 132}, {11, 12, 4}, {3, 4, 44}}}}, DataOf(result),
            DataOf(matrices));
  for (int at = 0; at < 66; ++at)
    CHECK(result[at] == matrices[at / 33 * 33 + at % 11 * 3 + at % 33 / 11], at);
  for (const auto [rows, columns] : {std::pair{37, 70}, {70, 37}}) {  // Whole tiles, and a rest.
    std::vector<float> given(37UL * 70), made(given.size());
    std::iota(given.begin(), given.end(), 0.0F);
    Transpose({{{{1, 0, 0}, {1, 0, 0}, {rows, 4L * columns, 4}, {columns, 4, 4L * rows}}}},
              DataOf(made), DataOf(given));
    for (int at = 0; at < rows * columns; ++at)
      CHECK(made[at] == given[at % rows * columns + at / rows], at);
  }
  Cumsum({Summed::kFloat32, 22, 3, 1}, DataOf(result), DataOf(matrices));
  CHECK(result[0] == 3 && result[2] == 2 && result[63] == 192, result[63]);
}

}  // namespace
}  // namespace jaxmpi

int main() {
  using namespace jaxmpi;
  for (const Kernels& kernels : SupportedKernels()) {
    std::printf("testing %s\n", kernels.name);
    TestHalves(kernels, Type::kFloat16, 0x7c00);
    TestHalves(kernels, Type::kBfloat16, 0x7f80);
    TestHalfReductions(kernels, Type::kFloat16, 0x7c00);
    TestHalfReductions(kernels, Type::kBfloat16, 0x7f80);
    TestPromises(kernels);
    TestSameBits(kernels, SupportedKernels().back());
    CHECK(AgreesWithPlainKernels(kernels), kernels.name);
  }
  TestAFaultySetIsPassedOver();
  for (const std::size_t rows : {1, 3, 4, 103}) TestRowsAreSortedStablyAndTaken(rows);
  TestMatricesAreTransposedAndSummed();
}
