// The attributes of one of our calls, read by name and checked for their type.
//
// This is the contract with python/jaxmpi/_jax/compiler/hlo_rewrites/calls.py and with
// operations/sharded/kernels.py, which write them. XLA's typed C++ interface would do the same, but
// it ties a build to the version of jaxlib whose headers it was compiled with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "xla_overlay/base/error.h"
#include "xla_overlay/ffi/c_api.h"

namespace jaxmpi::ffi {

class Attributes {
 public:
  explicit Attributes(const c::Attributes& all) {
    for (std::int64_t at = 0; at < all.count; ++at) {
      const std::string_view name(all.names[at]->data, all.names[at]->size);
      if (name == "arrays") {
        arrays_ = &Checked<c::Array>(all, at, name);
      } else {
        NumberNamed(name) =
            static_cast<const std::int64_t*>(Checked<c::Scalar>(all, at, name).value);
      }
    }
  }

  // The number of the collective's groups among those of its executable.
  std::int64_t groups() const { return *Required(groups_, "groups"); }
  // A Kind and an Op of base/call.h.
  std::int64_t kind() const { return *Required(kind_, "kind"); }
  std::int64_t op() const { return *Required(op_, "op"); }
  // The branch or loop in which the collective stands.
  std::int64_t place() const { return *Required(place_, "place"); }
  // How many rows the array of an all-to-all has, each with a block for every member.
  std::int64_t rows() const { return *Required(rows_, "rows"); }

  // `arrays` is a list of 64-bit integers, which each handler reads as a list of its own `Facts`.
  template <typename Facts>
  const Facts& facts(std::size_t at) const {
    const c::Array& all = *Required(arrays_, "arrays");
    if ((at + 1) * sizeof(Facts) > all.count * sizeof(std::int64_t))
      Refuse("arrays", "is too short");
    return static_cast<const Facts*>(all.data)[at];
  }

 private:
  [[noreturn]] [[gnu::cold]] static void Refuse(std::string_view name, const char* how) {
    Throw("the attribute `", name, "` of a call in this program ", how,
          ". If a newer jaxmpi has serialized the program, compile it again with this one");
  }

  template <typename Value>
  static const Value& Checked(const c::Attributes& all, std::int64_t at, std::string_view name) {
    const auto* const value = static_cast<const Value*>(all.values[at]);
    if (all.kinds[at] != Value::kKind || value->type != c::kInt64) Refuse(name, "has a wrong type");
    return *value;
  }

  template <typename Value>
  static const Value* Required(const Value* value, const char* name) {
    if (value == nullptr) Refuse(name, "is missing");
    return value;
  }

  const std::int64_t*& NumberNamed(std::string_view name) {
    if (name == "groups") return groups_;
    if (name == "kind") return kind_;
    if (name == "op") return op_;
    if (name == "place") return place_;
    if (name == "rows") return rows_;
    Refuse(name, "is unknown");
  }

  const c::Array* arrays_ = nullptr;
  const std::int64_t *groups_ = nullptr, *kind_ = nullptr, *op_ = nullptr, *place_ = nullptr,
                     *rows_ = nullptr;
};

}  // namespace jaxmpi::ffi
