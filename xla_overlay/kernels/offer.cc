#include "xla_overlay/kernels/offer.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "xla_overlay/base/hash.h"
#include "xla_overlay/kernels/kernels.h"

namespace jaxmpi {

static_assert(sizeof(Offer) == 16, "base/call.cc has its width, and it fits beside a flag");

Offer::Offer(std::uint64_t run, const Call* carried)
    : digest(Hash(run)), type(0), op(0), carries(carried != nullptr), data{} {
  if (carried == nullptr) return;
  type = static_cast<int>(carried->type);
  op = static_cast<int>(carried->op);
  std::copy_n(carried->send, carried->bytes, data);
}

Call Offer::AllReduce() {
  auto* const self = reinterpret_cast<std::byte*>(this);
  return {{Kind::kAllReduce, Type::kOffer, Op::kSum, sizeof *this}, self, self};
}

void Offer::Reduce(std::byte* out, const std::byte* const* inputs, std::size_t input_count,
                   std::size_t bytes) {
  if (bytes == 0) return;
  constexpr std::size_t kHead = offsetof(Offer, data);
  const auto differs = [&](const std::byte* other) { return std::memcmp(*inputs, other, kHead); };
  if (std::any_of(inputs + 1, inputs + input_count, differs)) {
    std::fill_n(out, sizeof(Offer), std::byte{0});
    return;
  }
  Offer result;
  std::memcpy(&result, *inputs, sizeof result);
  if (result.carries != 0) {
    static thread_local std::vector<const std::byte*> data;
    data.assign(inputs, inputs + input_count);
    for (const std::byte*& each : data) each += kHead;
    BestKernels().reducer(static_cast<Type>(result.type), static_cast<Op>(result.op))(
        result.data, data.data(), input_count, sizeof result.data);
  }
  std::memcpy(out, &result, sizeof result);
}

}  // namespace jaxmpi
