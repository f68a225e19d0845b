#include "xla_overlay/base/call.h"

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

struct TypeFacts {
  const char* name;
  std::size_t width;
};

constexpr TypeFacts kTypes[kTypeCount + 1] = {
    {"bool", 1},     {"int8", 1},        {"uint8", 1},   {"int16", 2},     {"uint16", 2},
    {"int32", 4},    {"uint32", 4},      {"int64", 8},   {"uint64", 8},    {"float16", 2},
    {"bfloat16", 2}, {"float32", 4},     {"float64", 8}, {"complex64", 8}, {"complex128", 16},
    {"bytes", 1},    {"run digest", 16},
};
constexpr const char* kKinds[] = {"all-reduce", "reduce-scatter",    "all-gather", "all-to-all",
                                  "permute",    "ragged all-to-all", "ScaLAPACK"};
constexpr const char* kOps[kOpCount] = {"sum", "product", "min", "max"};

}  // namespace

std::size_t Width(Type type) { return kTypes[static_cast<int>(type)].width; }
const char* Name(Type type) { return kTypes[static_cast<int>(type)].name; }
const char* Name(Kind kind) { return kKinds[static_cast<int>(kind)]; }
const char* Name(Op op) { return kOps[static_cast<int>(op)]; }

Call CutIntoBlocks(Call whole, std::size_t members) {
  if (whole.bytes % members != 0)
    Throw(Describe(whole), " cannot be shared among ", members, " devices");
  whole.bytes /= members;
  whole.sends = Blocks::Within(whole.send, whole.bytes);
  whole.recvs = Blocks::Within(whole.recv, whole.bytes);
  return whole;
}

std::string Describe(const Signature& signature) {
  const std::string op = Reduces(signature.kind) ? Join(" (", Name(signature.op), ")") : "";
  return Join(Name(signature.kind), op, " of ", Name(signature.type), "[",
              signature.bytes / Width(signature.type), "]",
              signature.fused != 0 ? ", fused from several arrays" : "");
}

}  // namespace jaxmpi
