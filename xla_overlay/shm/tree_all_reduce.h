// A small all-reduce in one step: partial results go up the tree, and all read the root's.
#pragma once

#include "xla_overlay/kernels/wire.h"
#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

// The root calls `complete(result, bytes)` before the others read it, to add other nodes' part.
template <typename Complete>
void AllReduceInTree(Peers& peers, const Call& call, std::size_t chunk_bytes,
                     const Complete& complete) {
  Slots& slots = peers.slots;
  const Wire wire(call, peers.layout.size());
  const Reducer reduce = BestKernels().reducer(wire.type(), call.op);
  ForEachChunk(wire.count(), chunk_bytes / wire.Bytes(1), [&](std::size_t at, std::size_t count) {
    const std::size_t bytes = wire.Bytes(count);
    std::byte* partial = slots.Next(bytes);
    wire.Load(partial, call.send, at, count);
    slots.Post(0, /*reader=*/peers.me == Slots::kRoot ? Slots::kEveryone : kNobody);
    slots.AwaitChildren();
    std::size_t inputs = 0;
    peers.inputs[inputs++] = partial;
    for (const int child : slots.children()) peers.inputs[inputs++] = slots.Slot(child);
    if (inputs > 1) reduce(partial, peers.inputs.data(), inputs, bytes);
    if (peers.me == Slots::kRoot) complete(partial, bytes);
    slots.PassUpAndAwaitRoot();
    wire.Store(call.recv, at, slots.Slot(Slots::kRoot), count);
    if (peers.size > 1) peers.traffic.bytes += bytes * (inputs + 1);
  });
}

}  // namespace jaxmpi
