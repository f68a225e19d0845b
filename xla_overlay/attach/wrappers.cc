// Each collective's wrapper describes the whole call to the provider, and then enters XLA's own
// AllReduce with nothing to reduce. That one allocates nothing, hands the provider the
// communicator, and builds the Future that XLA expects.
#include "xla_overlay/attach/wrappers.h"

#include <vector>

#include "xla_overlay/attach/provider.h"
#include "xla_overlay/attach/thunks.h"
#include "xla_overlay/base/error.h"

namespace jaxmpi::attach {
namespace {

using provider::Request;
using xla::Buffer;
using xla::Result;

Originals originals;
std::int64_t ids_per_process = INT64_MAX;

Request RequestFor(Kind kind, int type, std::size_t count, const Buffer& send, const Buffer& recv,
                   int op = xla::kSum) {
  Request request;
  Call& call = request.call;
  call.kind = kind;
  call.type = xla::TypeOf(type);
  call.op = static_cast<Op>(op);
  call.send = send.data;
  call.recv = recv.data;
  // The buffer's size also serves types that are unknown here, or packed several to a byte.
  call.bytes = kind == Kind::kReduceScatter ? recv.bytes : send.bytes;
  // In stored executables, an empty array of booleans comes before those of a bfloat16 reduction.
  // jaxlib 0.12 then calls them all booleans.
  if (call.type == Type::kBool && count != 0) {
    if (Reduces(kind) && call.bytes == 2 * count) call.type = Type::kBfloat16;
    if (Reduces(kind) && call.bytes == 4 * count) call.type = Type::kFloat32;
  }
  if (call.type != Type::kBytes && call.bytes != count * Width(call.type)) {
    request.refusal = Join("jaxmpi cannot read this jaxlib's buffers: ", count, " ",
                           Name(call.type), " in ", call.bytes, " bytes; upgrade jaxmpi");
  } else if (Reduces(kind) && (call.type == Type::kBytes || op < 0 || op >= kOpCount)) {
    request.refusal = Join("jaxmpi cannot reduce XLA's type ", type, " with its operator ", op,
                           "; convert the array to a wider type first");
  }
  return request;
}

Result Submit(void* self, Request& request, const void* executor) {
  request.launch_id =
      static_cast<std::int32_t>(static_cast<const xla::Executor*>(executor)->run_id);
  request.operation = RunningCollective();
  provider::ExpectRequest(&request);
  return originals.all_reduce(self, {}, {}, xla::kU8, 0, xla::kSum, executor);
}

std::size_t BlocksIn(const Buffer& whole, const Buffer& block) {
  return block.bytes == 0 ? 0 : whole.bytes / block.bytes;
}

Result AllReduce(void* self, Buffer send, Buffer recv, int type, std::size_t count, int op,
                 const void* executor) {
  Request request = RequestFor(Kind::kAllReduce, type, count, send, recv, op);
  return Submit(self, request, executor);
}

Result ReduceScatter(void* self, Buffer send, Buffer recv, int type, std::size_t count, int op,
                     const void* executor) {
  Request request = RequestFor(Kind::kReduceScatter, type, count, send, recv, op);
  request.blocks = BlocksIn(send, recv);
  return Submit(self, request, executor);
}

Result AllGather(void* self, Buffer send, Buffer recv, int type, std::size_t count,
                 const void* executor) {
  Request request = RequestFor(Kind::kAllGather, type, count, send, recv);
  request.blocks = BlocksIn(recv, send);
  return Submit(self, request, executor);
}

// The vectors are passed by value, which for their type means by address.
Result AllToAll(void* self, const xla::Buffers& sends, const xla::Buffers& recvs, int type,
                std::size_t count, const void* executor) {
  Request request = RequestFor(Kind::kAllToAll, type, count, *sends.data(), *recvs.data());
  request.call.sends = {sends.data(), sizeof(Buffer)};
  request.call.recvs = {recvs.data(), sizeof(Buffer)};
  request.blocks = sends.size();
  request.joined = sends.size() == 1;  // In stored executables.
  return Submit(self, request, executor);
}

Result Permute(void* self, Buffer send, Buffer recv, int type, std::size_t count,
               xla::OptionalRank source, xla::Span<std::int64_t> targets, const void* executor) {
  Request request = RequestFor(Kind::kPermute, type, count, send, recv);
  request.call.source = source.present ? static_cast<int>(source.value) : kNobody;
  request.call.targets = targets.data;
  request.call.target_count = targets.size;
  return Submit(self, request, executor);
}

Result CreateCommunicators(void* self, const void* clique_key, const void* clique_ids,
                           xla::Span<void> ranks, const void* config) {
  struct ExpectedGroup {
    std::vector<Device> devices;
    ~ExpectedGroup() { provider::ExpectGroup(nullptr); }
  } group;
  const xla::Span<void> ids = originals.clique_devices(clique_key);
  for (std::size_t i = 0; i < ids.size; ++i) {
    const std::int64_t id = xla::DeviceId(ids, i, originals.release);
    group.devices.push_back(
        {static_cast<int>(id / ids_per_process), static_cast<int>(id % ids_per_process)});
  }
  provider::ExpectGroup(&group.devices);
  return originals.create_communicators(self, clique_key, clique_ids, ranks, config);
}

}  // namespace

void SetOriginals(const Originals& found) { originals = found; }
void SetIdsPerProcess(std::int64_t count) { ids_per_process = count; }

void* WrapperFor(xla::SymbolIndex method) {
  switch (method) {
    case xla::kCreateCommunicators: return reinterpret_cast<void*>(CreateCommunicators);
    case xla::kAllReduce: return reinterpret_cast<void*>(AllReduce);
    case xla::kReduceScatter: return reinterpret_cast<void*>(ReduceScatter);
    case xla::kAllGather: return reinterpret_cast<void*>(AllGather);
    case xla::kAllToAll: return reinterpret_cast<void*>(AllToAll);
    case xla::kPermute: return reinterpret_cast<void*>(Permute);
    default: return nullptr;
  }
}

}  // namespace jaxmpi::attach
