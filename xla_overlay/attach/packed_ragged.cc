#include "xla_overlay/attach/packed_ragged.h"

#include <cstring>
#include <string_view>

#include "xla_overlay/base/error.h"
#include "xla_overlay/group/ragged.h"
#include "xla_overlay/kernels/copy.h"

namespace jaxmpi {
namespace {

// It stands for this layout too, as serialized executables hold it.
constexpr std::string_view kMark = "jaxmpi ragged 1\xff";

struct Header {
  char mark[kMark.size()];
  std::uint64_t slices, row_bytes, operand_rows, output_rows;
};

}  // namespace

bool IsPackedRagged(const Call& call) {
  return call.op == Op::kProduct && call.kind == Kind::kAllReduce && call.bytes >= sizeof(Header) &&
         std::memcmp(call.send, kMark.data(), kMark.size()) == 0;
}

void PerformPackedRagged(const Call& packed, Member& member, const Run& run) {
  Header header{};
  std::memcpy(&header, packed.send, sizeof header);
  Ragged ragged{header.slices, header.row_bytes, header.operand_rows, header.output_rows};
  const std::size_t table_bytes = header.slices * sizeof(std::int64_t);
  const std::size_t operand_at = sizeof header + std::size(ragged.tables) * table_bytes;
  const std::size_t output_at = operand_at + header.operand_rows * header.row_bytes;
  if (output_at + header.output_rows * header.row_bytes != packed.bytes)
    Throw("XLA has split the arrays of a ragged all-to-all. Make all axes of its shard_map manual");
  for (std::size_t table = 0; table < std::size(ragged.tables); ++table)
    ragged.tables[table] = packed.send + sizeof header + table * table_bytes;
  ragged.operand = packed.send + operand_at;
  ragged.output = packed.recv + output_at;
  if (packed.recv != packed.send)
    Copy(ragged.output, packed.send + output_at, packed.bytes - output_at);
  member.Perform(CallFor(ragged, packed.place), run);
}

}  // namespace jaxmpi
