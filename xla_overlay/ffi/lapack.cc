#include "xla_overlay/ffi/lapack.h"

#include <cstddef>
#include <string_view>
#include <vector>

#include "xla_overlay/base/error.h"

namespace jaxmpi::ffi {
namespace {

struct LapackArray {
  int type;
  void* data;
  std::vector<std::int64_t> dimensions;
};

// A call's operands or results, as XLA would pass them.
class BufferList {
 public:
  explicit BufferList(std::vector<LapackArray> arrays)
      : arrays_(std::move(arrays)), kinds_(arrays_.size(), c::Buffer::kKind) {
    for (LapackArray& array : arrays_) {
      const auto axes = static_cast<std::int64_t>(array.dimensions.size());
      buffers_.push_back(
          {{sizeof(c::Buffer), nullptr}, array.type, array.data, axes, array.dimensions.data()});
    }
    for (c::Buffer& buffer : buffers_) pointers_.push_back(&buffer);
  }
  BufferList(const BufferList&) = delete;

  c::Buffers view() {
    const auto count = static_cast<std::int64_t>(arrays_.size());
    return {{sizeof(c::Buffers), nullptr}, count, kinds_.data(), pointers_.data()};
  }

 private:
  std::vector<LapackArray> arrays_;
  std::vector<int> kinds_;
  std::vector<c::Buffer> buffers_;
  std::vector<c::Buffer*> pointers_;
};

// A call's attributes, each of which is one of LAPACK's letters. The map sorts them, as XLA does.
class LetterList {
 public:
  explicit LetterList(std::map<std::string_view, std::uint8_t> letters)
      : letters_(std::move(letters)), kinds_(letters_.size(), c::Scalar::kKind) {
    for (auto& [name, letter] : letters_) {
      names_.push_back({name.data(), name.size()});
      values_.push_back({c::kUint8, &letter});
    }
    for (c::Text& name : names_) name_pointers_.push_back(&name);
    for (c::Scalar& value : values_) value_pointers_.push_back(&value);
  }
  LetterList(const LetterList&) = delete;

  c::Attributes view() {
    const c::Header header{sizeof(c::Attributes), nullptr};
    const auto count = static_cast<std::int64_t>(letters_.size());
    return {header, count, kinds_.data(), name_pointers_.data(), value_pointers_.data()};
  }

 private:
  std::map<std::string_view, std::uint8_t> letters_;
  std::vector<int> kinds_;
  std::vector<c::Text> names_;
  std::vector<c::Scalar> values_;
  std::vector<c::Text*> name_pointers_;
  std::vector<void*> value_pointers_;
};

struct LapackArguments {
  std::vector<LapackArray> operands, results;
  std::map<std::string_view, std::uint8_t> letters;
};

LapackArguments ArgumentsFor(const linalg::Problem& problem, const linalg::Arrays& whole,
                             std::int32_t* info) {
  const int real = problem.is_double() ? c::kFloat64 : c::kFloat32;
  const int complex = problem.is_double() ? c::kComplex128 : c::kComplex64;
  const int entry = problem.is_complex() ? complex : real;
  const LapackArray matrix{entry, whole.matrix, {problem.matrix_rows(), problem.matrix_columns()}};
  const LapackArray status{c::kInt32, info, {}};
  if (problem.routine == linalg::kCholesky)
    return {{matrix}, {matrix, status}, {{"uplo", problem.triangle}}};
  if (problem.routine == linalg::kLu) {
    const LapackArray pivots{c::kInt32, whole.other, {problem.order}};
    return {{matrix}, {matrix, pivots, status}, {}};
  }
  if (problem.routine == linalg::kEigh) {
    const LapackArray values{real, whole.values, {problem.order}};
    return {{matrix}, {matrix, values, status}, {{"mode", 'V'}, {"uplo", problem.triangle}}};
  }
  const LapackArray taus{entry, whole.other, {problem.order}};
  if (problem.routine == linalg::kQr) return {{matrix}, {matrix, taus}, {}};
  if (problem.routine == linalg::kFormQ) return {{matrix, taus}, {matrix}, {}};
  const LapackArray other{entry, whole.other, {problem.rows, problem.columns}};
  return {{matrix, other},
          {other},
          {{"diag", problem.diagonal},
           {"side", problem.side},
           {"trans_x", problem.transpose},
           {"uplo", problem.triangle}}};
}

}  // namespace

int Lapack::Solve(const c::CallFrame& caller, const linalg::Problem& problem,
                  const linalg::Arrays& whole) const {
  std::int32_t info = 0;
  const LapackArguments arguments = ArgumentsFor(problem, whole, &info);
  BufferList operands(arguments.operands), results(arguments.results);
  LetterList letters(arguments.letters);
  c::CallFrame frame = caller;
  frame.header = {offsetof(c::CallFrame, future), nullptr};  // XLA does not count that field.
  frame.operands = operands.view();
  frame.results = results.view();
  frame.attributes = letters.view();
  frame.future = nullptr;

  const std::string name = "lapack_" + problem.name() + "_ffi";
  const auto handler = handlers_.find(name);
  if (handler == handlers_.end() || handler->second(&frame) != nullptr || frame.future != nullptr)
    Throw("jaxlib's ", name, " cannot be called. Upgrade jaxmpi, or set JAXMPI_SCALAPACK=off");
  return info;
}

}  // namespace jaxmpi::ffi
