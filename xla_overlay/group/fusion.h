// Packs the small arrays of one all-reduce, such as a model's gradients, into a few calls.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "xla_overlay/base/call.h"

namespace jaxmpi {

// Arrays of one type and operator, of up to `largest` bytes each, go into buckets in their order.
// `perform` gets each bucket, and each other array as it is.
void PerformFused(const std::vector<Call>& arrays, std::size_t largest, std::size_t bucket_bytes,
                  const std::function<void(const Call&)>& perform);

}  // namespace jaxmpi
