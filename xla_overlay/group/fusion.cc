#include "xla_overlay/group/fusion.h"

#include <algorithm>

#include "xla_overlay/base/layout.h"
#include "xla_overlay/kernels/copy.h"

namespace jaxmpi {
namespace {

void PerformAsOne(const std::vector<const Call*>& bucket, std::size_t bytes,
                  const std::function<void(const Call&)>& perform) {
  if (bucket.size() == 1) return perform(*bucket.front());
  static thread_local std::vector<std::byte> packed;
  packed.resize(std::max(packed.size(), bytes));
  Call fused = *bucket.front();
  fused.send = fused.recv = packed.data();
  fused.bytes = 0;
  GroupKey lengths;
  for (const Call* array : bucket) {
    Copy(fused.recv + fused.bytes, array->send, array->bytes);
    fused.bytes += array->bytes;
    lengths = lengths.With(array->bytes);
  }
  fused.fused = lengths.high | 1;
  perform(fused);
  const std::byte* result = fused.recv;
  for (const Call* array : bucket) {
    Copy(array->recv, result, array->bytes);
    result += array->bytes;
  }
}

}  // namespace

void PerformFused(const std::vector<Call>& arrays, std::size_t largest, std::size_t bucket_bytes,
                  const std::function<void(const Call&)>& perform) {
  std::vector<const Call*> small;
  for (const Call& array : arrays)
    array.bytes <= largest ? small.push_back(&array) : perform(array);
  const auto sort_of = [](const Call* array) { return std::pair(array->type, array->op); };
  std::stable_sort(small.begin(), small.end(),
                   [&](const Call* a, const Call* b) { return sort_of(a) < sort_of(b); });

  std::vector<const Call*> bucket;
  for (auto next = small.begin(); next != small.end(); bucket.clear()) {
    std::size_t bytes = 0;
    do {
      bytes += bucket.emplace_back(*next++)->bytes;
    } while (next != small.end() && sort_of(*next) == sort_of(bucket.front()) &&
             bytes + (*next)->bytes <= bucket_bytes);
    PerformAsOne(bucket, bytes, perform);
  }
}

}  // namespace jaxmpi
