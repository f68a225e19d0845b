#include "xla_overlay/collectives/staged.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kLeastSlice = 4096;
constexpr std::size_t kLargestChunk = 1 << 20;
// Up to this much read from all peers together, saving a step matters more than the bytes.
constexpr std::size_t kReduceWholeBytes = 1 << 15;

}  // namespace

std::size_t Staged::ChunkBytes(const Site& site, const Layout& layout) {
  const std::size_t fits_cache = std::min(site.core_cache_bytes / 2, kLargestChunk);
  return std::max(RoundDown(fits_cache, kLeastSlice), layout.local.size() * kLeastSlice);
}

Staged::Staged(Peers& peers)
    : peers_(peers),
      ring_(peers.ring),
      size_(peers.size),
      me_(peers.me),
      chunk_bytes_(ChunkBytes(peers.site, peers.layout)),
      slice_bytes_(RoundDown(chunk_bytes_ / size_, kCacheLine)) {}

void Staged::AllReduce(const Call& call) {
  const Reducer reduce = BestKernels().reducer(call.type, call.op);
  // A result that replaces its input is in cache already.
  const Copier output = peers_.OutputCopier(call.send == call.recv ? 0 : 2 * call.bytes);
  // Between two members, slicing saves no bytes.
  if (call.bytes * (size_ - 1) <= kReduceWholeBytes || (size_ == 2 && output == Copy)) {
    return AllReduceWhole(call, reduce);
  }
  AllReduceSliced(call, reduce, output);
}

// Everyone reduces everything: the fewest steps.
void Staged::AllReduceWhole(const Call& call, Reducer reduce) {
  ForEachChunk(call.bytes, chunk_bytes_, [&](std::size_t at, std::size_t bytes) {
    Copy(ring_.Next(bytes), call.send + at, bytes);
    ring_.Post();
    ring_.AwaitAll();
    for (int peer = 0; peer < size_; ++peer) peers_.inputs[peer] = ring_.Slot(peer);
    peers_.inputs[me_] = call.send + at;
    reduce(call.recv + at, peers_.inputs.data(), size_, bytes);
  });
  peers_.traffic.bytes += call.bytes * size_;
}

// Each member reduces one slice of every chunk, so its work does not grow with the group. A slot
// carries the member's input for the others' slices, and its result for the chunk before.
void Staged::AllReduceSliced(const Call& call, Reducer reduce, Copier output) {
  const std::size_t chunk = slice_bytes_ * size_;
  const std::size_t pitch = RoundUp(DivideUp(std::min(chunk, call.bytes), size_), kCacheLine);
  const auto collect = [&](std::size_t at, std::size_t bytes) {
    peers_.ForEachOther([&](int peer) {
      const Part part(bytes, size_, peer);
      output(call.recv + at + part.offset, ring_.Slot(peer) + peer * pitch, part.size);
      peers_.traffic.bytes += 2 * part.size;
    });
  };
  std::byte* slot = ring_.Next(pitch * size_);
  ForEachChunk(call.bytes, chunk, [&](std::size_t at, std::size_t bytes) {
    peers_.ForEachOther([&](int peer) {
      const Part part(bytes, size_, peer);
      Copy(slot + peer * pitch, call.send + at + part.offset, part.size);
    });
    ring_.Post();
    ring_.AwaitAll();
    if (at > 0) collect(at - chunk, chunk);

    const Part mine(bytes, size_, me_);
    for (int peer = 0; peer < size_; ++peer) peers_.inputs[peer] = ring_.Slot(peer) + me_ * pitch;
    peers_.inputs[me_] = call.send + at + mine.offset;
    slot = ring_.Next(pitch * size_);
    reduce(slot + me_ * pitch, peers_.inputs.data(), size_, mine.size);
    output(call.recv + at + mine.offset, slot + me_ * pitch, mine.size);
    peers_.traffic.bytes += 2 * mine.size * (size_ - 1);
  });
  ring_.Post();
  ring_.AwaitAll();
  const std::size_t last = RoundDown(call.bytes - 1, chunk);
  collect(last, call.bytes - last);
}

void Staged::ReduceScatter(const Call& call) {
  const Reducer reduce = BestKernels().reducer(call.type, call.op);
  ForEachChunk(call.bytes, slice_bytes_, [&](std::size_t at, std::size_t bytes) {
    const std::size_t pitch = RoundUp(bytes, kCacheLine);
    std::byte* slot = ring_.Next(pitch * size_);
    peers_.ForEachOther(
        [&](int peer) { Copy(slot + peer * pitch, call.send + peer * call.bytes + at, bytes); });
    ring_.Post();
    ring_.AwaitAll();
    for (int peer = 0; peer < size_; ++peer) peers_.inputs[peer] = ring_.Slot(peer) + me_ * pitch;
    peers_.inputs[me_] = call.send + me_ * call.bytes + at;
    reduce(call.recv + at, peers_.inputs.data(), size_, bytes);
  });
  peers_.traffic.bytes += 2 * call.bytes * (size_ - 1);
}

void Staged::AllGather(const Call& call) {
  const Copier output = peers_.OutputCopier(call.bytes * (size_ + 1));
  ForEachChunk(call.bytes, chunk_bytes_, [&](std::size_t at, std::size_t bytes) {
    Copy(ring_.Next(bytes), call.send + at, bytes);
    ring_.Post();
    output(call.recv + me_ * call.bytes + at, call.send + at, bytes);
    ring_.AwaitAll();
    peers_.ForEachOther(
        [&](int peer) { output(call.recv + peer * call.bytes + at, ring_.Slot(peer), bytes); });
  });
  peers_.traffic.bytes += call.bytes * size_;
}

void Staged::AllToAll(const Call& call) {
  const std::vector<int>& members = peers_.layout.local;
  const Copier output = peers_.OutputCopier(2 * call.bytes * size_);
  ForEachChunk(call.bytes, slice_bytes_, [&](std::size_t at, std::size_t bytes) {
    const std::size_t pitch = RoundUp(bytes, kCacheLine);
    std::byte* slot = ring_.Next(pitch * size_);
    peers_.ForEachOther(
        [&](int peer) { Copy(slot + peer * pitch, call.sends[members[peer]] + at, bytes); });
    ring_.Post();
    output(call.recvs[members[me_]] + at, call.sends[members[me_]] + at, bytes);
    ring_.AwaitAll();
    peers_.ForEachOther([&](int peer) {
      output(call.recvs[members[peer]] + at, ring_.Slot(peer) + me_ * pitch, bytes);
    });
  });
  peers_.traffic.bytes += 2 * call.bytes * (size_ - 1);
}

// Waits only for its own source, so that a halo exchange is no barrier.
void Staged::Permute(const Call& call) {
  const LocalPermute local = peers_.CountPermute(call);
  const Copier output = peers_.OutputCopier(2 * call.bytes);
  ForEachChunk(call.bytes, chunk_bytes_, [&](std::size_t at, std::size_t bytes) {
    const std::size_t sent = local.target == kNobody ? 0 : bytes;
    Copy(ring_.Next(sent), call.send + at, sent);
    ring_.Post(local.target);
    if (local.source == kNobody) return;
    ring_.Await(local.source);
    peers_.CheckSource(local.source, ring_.Note(local.source));
    output(call.recv + at, ring_.Slot(local.source), bytes);
  });
}

}  // namespace jaxmpi
