#include "xla_overlay/shm/direct.h"

#include <cstring>

namespace jaxmpi {
namespace {

constexpr int kOutput = 1;  // Its address follows the input's, except in an all-to-all.
constexpr std::size_t kLeastWindow = 1 << 15;  // Each takes a system call for each peer.

}  // namespace

void Direct::ShareAddresses(const Call& call, int note) {
  const bool one_for_each = call.kind == Kind::kAllToAll;
  const int count = one_for_each ? peers_.size : 2;
  std::byte* slot = slots_.Next(count * sizeof(void*));
  for (int index = 0; index < count; ++index) {
    const std::byte* own = index == kOutput ? call.recv : call.send;
    const std::byte* address = one_for_each ? call.sends[peers_.layout.local[index]] : own;
    std::memcpy(slot + index * sizeof address, static_cast<const void*>(&address), sizeof address);
  }
  slots_.Post(note);
  slots_.AwaitAll();
}

// Reduces the same range of every member's input. Other processes' pass through the cache.
void Direct::Reduce(const Call& call, std::byte* out, std::size_t offset, std::size_t bytes) {
  const Reducer reduce = BestKernels().reducer(call.type, call.op);
  const int others = peers_.size - 1;
  const std::size_t fits_cache = RoundDown(peers_.node.core_cache_bytes / 2 / others, kCacheLine);
  const std::size_t window = std::max(kLeastWindow, fits_cache);
  if (!peers_.one_process) scratch_.resize(window * others);
  ForEachChunk(bytes, window, [&](std::size_t at, std::size_t size) {
    std::byte* room = scratch_.data();
    peers_.inputs[peers_.me] = call.send + offset + at;
    peers_.ForEachOther([&](int peer) {
      peers_.inputs[peer] = AddressFrom(peer) + offset + at;
      if (peers_.InThisProcess(peer)) return;
      peers_.Read(room, peer, peers_.inputs[peer], size, Copy);
      peers_.inputs[peer] = room;
      room += window;
    });
    reduce(out + at, peers_.inputs.data(), peers_.size, size);
  });
  peers_.traffic.bytes += 2 * bytes * others;
}

void Direct::AllReduce(const Call& call) {
  const Copier output = peers_.node.OutputCopier(2 * call.bytes);
  const auto in_place = [&](int peer) { return AddressFrom(peer) == AddressFrom(peer, kOutput); };
  // Between two members, slicing reads as many bytes and takes one more step.
  if (peers_.size == 2 && output == Copy &&
      peers_.node.tuning.all_reduce != NodeAllReduce::kSliced && !in_place(0) && !in_place(1)) {
    Reduce(call, call.recv, 0, call.bytes);
    return slots_.Barrier();
  }

  // Each member reduces one part, and then fetches the others' parts from their outputs.
  const Part mine(call.bytes, peers_.size, peers_.me);
  Reduce(call, call.recv + mine.offset, mine.offset, mine.size);
  ShareAddresses(call, 0);
  peers_.ForEachOther([&](int peer) {
    const Part part(call.bytes, peers_.size, peer);
    const std::byte* results = AddressFrom(peer, kOutput);
    peers_.Read(call.recv + part.offset, peer, results + part.offset, part.size, output);
    peers_.traffic.bytes += 2 * part.size;
  });
  slots_.Barrier();
}

void Direct::ReduceScatter(const Call& call) {
  Reduce(call, call.recv, peers_.me * call.bytes, call.bytes);
  slots_.Barrier();
}

void Direct::AllGather(const Call& call) {
  const Copier output = peers_.node.OutputCopier(call.bytes * (peers_.size + 1));
  peers_.ForEachOther([&](int peer) {
    peers_.Read(call.recv + peer * call.bytes, peer, AddressFrom(peer), call.bytes, output);
  });
  const Copier own = peers_.node.OwnBlockCopier(call.bytes, call.bytes * (peers_.size + 1));
  own(call.recv + peers_.me * call.bytes, call.send, call.bytes);
  slots_.Barrier();
  peers_.traffic.bytes += call.bytes * peers_.size;
}

void Direct::AllToAll(const Call& call) {
  const std::vector<int>& members = peers_.layout.local;
  const Copier output = peers_.node.OutputCopier(2 * call.bytes * peers_.size);
  const Copier own = peers_.node.OwnBlockCopier(call.bytes, 2 * call.bytes * peers_.size);
  own(call.recvs[members[peers_.me]], call.sends[members[peers_.me]], call.bytes);
  peers_.ForEachOther([&](int peer) {
    peers_.Read(call.recvs[members[peer]], peer, AddressFrom(peer, peers_.me), call.bytes, output);
  });
  slots_.Barrier();
  peers_.traffic.bytes += 2 * call.bytes * (peers_.size - 1);
}

}  // namespace jaxmpi
