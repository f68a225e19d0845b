// What a member gives to the all-reduce that starts a run: a digest of the run, and perhaps the
// data of the run's first call. So a run that only sums a number takes one step, not two.
#pragma once

#include <cstddef>
#include <cstdint>

#include "xla_overlay/base/call.h"

namespace jaxmpi {

struct RunDigest {
  static bool CanPiggyback(const Call& call) {
    return call.kind == Kind::kAllReduce && call.bytes != 0 && call.bytes <= sizeof data &&
           call.type != Type::kFloat16 && call.type != Type::kBfloat16;  // Those may be widened.
  }
  // The reduction of Type::kRunDigest.
  static void Reduce(std::byte* out, const std::byte* const* inputs, std::size_t input_count,
                     std::size_t bytes);

  RunDigest() = default;  // It agrees with none.
  // `piggyback` may be null.
  RunDigest(std::uint64_t run, const Call* piggyback);

  Call AllReduce();
  // After it: whether all members have given the same run and call.
  bool is_agreed() const { return digest != 0; }
  bool has_result() const { return is_agreed() && has_piggyback != 0; }

  std::uint64_t digest : 56, type : 5, op : 2, has_piggyback : 1;
  std::byte data[8];
};

}  // namespace jaxmpi
