#include "xla_overlay/kernels/run_digest.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "xla_overlay/base/hash.h"
#include "xla_overlay/kernels/kernels.h"

namespace jaxmpi {

static_assert(sizeof(RunDigest) == 16, "base/call.cc has its width, and it fits beside a flag");

RunDigest::RunDigest(std::uint64_t run, const Call* piggyback)
    : digest(Hash(run)), type(0), op(0), has_piggyback(piggyback != nullptr), data{} {
  if (piggyback == nullptr) return;
  type = static_cast<int>(piggyback->type);
  op = static_cast<int>(piggyback->op);
  std::copy_n(piggyback->send, piggyback->bytes, data);
}

Call RunDigest::AllReduce() {
  auto* const self = reinterpret_cast<std::byte*>(this);
  return {{Kind::kAllReduce, Type::kRunDigest, Op::kSum, sizeof *this}, self, self};
}

void RunDigest::Reduce(std::byte* out, const std::byte* const* inputs, std::size_t input_count,
                       std::size_t bytes) {
  if (bytes == 0) return;
  constexpr std::size_t kHead = offsetof(RunDigest, data);
  const auto differs = [&](const std::byte* other) { return std::memcmp(*inputs, other, kHead); };
  if (std::any_of(inputs + 1, inputs + input_count, differs)) {
    std::fill_n(out, sizeof(RunDigest), std::byte{0});
    return;
  }
  RunDigest result;
  std::memcpy(&result, *inputs, sizeof result);
  if (result.has_piggyback != 0) {
    static thread_local std::vector<const std::byte*> data;
    data.assign(inputs, inputs + input_count);
    for (const std::byte*& each : data) each += kHead;
    BestKernels().reducer(static_cast<Type>(result.type), static_cast<Op>(result.op))(
        result.data, data.data(), input_count, sizeof result.data);
  }
  std::memcpy(out, &result, sizeof result);
}

}  // namespace jaxmpi
