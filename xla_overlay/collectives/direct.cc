#include "xla_overlay/collectives/direct.h"

#include <cerrno>
#include <cstring>

#include "xla_overlay/mpi/error.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kLeastRead = 1 << 15;  // Worth a system call.

}  // namespace

void Direct::ShareAddresses(const Call& call, int note) {
  const bool one_for_each = call.kind == Kind::kAllToAll;
  const int count = one_for_each ? peers_.size : 1;
  for (int peer = 0; peer < count; ++peer) {
    peers_.inputs[peer] = one_for_each ? call.sends[peers_.layout.local[peer]] : call.send;
  }
  const std::size_t bytes = count * sizeof(void*);
  std::memcpy(ring_.Next(bytes), static_cast<const void*>(peers_.inputs.data()), bytes);
  ring_.Post(note);
  ring_.AwaitAll();
}

void Direct::Read(std::byte* to, int peer, const std::byte* from, std::size_t bytes,
                  Copier copy) const {
  if (peers_.InThisProcess(peer)) return copy(to, from, bytes);
  const Process& owner = peers_.ProcessOf(peer);
  if (!CopyFromProcess(to, owner.pid, reinterpret_cast<std::uintptr_t>(from), bytes)) {
    Throw("cannot read the memory of rank ", owner.rank, ": ", std::strerror(errno));
  }
}

// Reduces the same range of every member's input. Other processes' pass through the cache.
void Direct::Reduce(const Call& call, std::byte* out, std::size_t offset, std::size_t bytes) {
  const Reducer reduce = BestKernels().reducer(call.type, call.op);
  const int others = peers_.size - 1;
  const std::size_t fits_cache = RoundDown(peers_.site.core_cache_bytes / 2 / others, kCacheLine);
  const std::size_t window = std::max(kLeastRead, fits_cache);
  if (!peers_.one_process) scratch_.resize(window * others);
  ForEachChunk(bytes, window, [&](std::size_t at, std::size_t size) {
    std::byte* room = scratch_.data();
    peers_.inputs[peers_.me] = call.send + offset + at;
    peers_.ForEachOther([&](int peer) {
      peers_.inputs[peer] = AddressFrom(peer) + offset + at;
      if (peers_.InThisProcess(peer)) return;
      Read(room, peer, peers_.inputs[peer], size, Copy);
      peers_.inputs[peer] = room;
      room += window;
    });
    reduce(out + at, peers_.inputs.data(), peers_.size, size);
  });
  peers_.traffic.bytes += 2 * bytes * others;
}

// Each member reduces one part, and then fetches the others' parts from their outputs.
void Direct::AllReduce(const Call& call) {
  const Part mine(call.bytes, peers_.size, peers_.me);
  Reduce(call, call.recv + mine.offset, mine.offset, mine.size);
  Call results = call;
  results.send = call.recv;
  ShareAddresses(results, 0);
  const Copier output = peers_.OutputCopier(2 * call.bytes);
  peers_.ForEachOther([&](int peer) {
    const Part part(call.bytes, peers_.size, peer);
    Read(call.recv + part.offset, peer, AddressFrom(peer) + part.offset, part.size, output);
    peers_.traffic.bytes += 2 * part.size;
  });
  ring_.Barrier();
}

void Direct::ReduceScatter(const Call& call) {
  Reduce(call, call.recv, peers_.me * call.bytes, call.bytes);
  ring_.Barrier();
}

void Direct::AllGather(const Call& call) {
  const Copier output = peers_.OutputCopier(call.bytes * (peers_.size + 1));
  peers_.ForEachOther([&](int peer) {
    Read(call.recv + peer * call.bytes, peer, AddressFrom(peer), call.bytes, output);
  });
  output(call.recv + peers_.me * call.bytes, call.send, call.bytes);
  ring_.Barrier();
  peers_.traffic.bytes += call.bytes * peers_.size;
}

void Direct::AllToAll(const Call& call) {
  const std::vector<int>& members = peers_.layout.local;
  const Copier output = peers_.OutputCopier(2 * call.bytes * peers_.size);
  output(call.recvs[members[peers_.me]], call.sends[members[peers_.me]], call.bytes);
  peers_.ForEachOther([&](int peer) {
    Read(call.recvs[members[peer]], peer, AddressFrom(peer, peers_.me), call.bytes, output);
  });
  ring_.Barrier();
  peers_.traffic.bytes += 2 * call.bytes * (peers_.size - 1);
}

void Direct::Permute(const Call& call) {
  const LocalPermute local = peers_.CountPermute(call);
  if (local.source != kNobody) {
    const Copier output = peers_.OutputCopier(2 * call.bytes);
    Read(call.recv, local.source, AddressFrom(local.source), call.bytes, output);
  }
  ring_.Next(0);
  ring_.Post(local.target);
  ring_.AwaitAll();
  if (local.source != kNobody) peers_.CheckSource(local.source, ring_.Note(local.source));
}

}  // namespace jaxmpi
