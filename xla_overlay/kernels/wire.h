// The type in which partial results travel. Sums and products of 16-bit floats go as float32, so
// that they are rounded once.
#pragma once

#include <cstddef>

#include "xla_overlay/kernels/copy.h"
#include "xla_overlay/kernels/kernels.h"

namespace jaxmpi {

class Wire {
 public:
  Wire(const Signature& call, std::size_t members)
      : call_type_(call.type),
        widened_((call.type == Type::kFloat16 || call.type == Type::kBfloat16) &&
                 (call.op == Op::kSum || call.op == Op::kProduct) && members > 2),
        count_(call.bytes / Width(call.type)) {}

  bool widened() const { return widened_; }
  Type type() const { return widened_ ? Type::kFloat32 : call_type_; }
  std::size_t count() const { return count_; }  // Of one block.
  std::size_t Bytes(std::size_t count) const { return count * Width(type()); }

  void Load(std::byte* wire, const std::byte* array, std::size_t first, std::size_t count) const {
    const std::byte* from = array + first * Width(call_type_);
    widened_ ? BestKernels().widener(call_type_)(wire, from, count)
             : Copy(wire, from, Bytes(count));
  }

  void Store(std::byte* array, std::size_t first, const std::byte* wire, std::size_t count) const {
    std::byte* to = array + first * Width(call_type_);
    widened_ ? BestKernels().narrower(call_type_)(to, wire, count) : Copy(to, wire, Bytes(count));
  }

 private:
  Type call_type_;
  bool widened_;
  std::size_t count_;
};

}  // namespace jaxmpi
