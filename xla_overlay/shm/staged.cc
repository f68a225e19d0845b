#include "xla_overlay/shm/staged.h"

#include <utility>

namespace jaxmpi {

std::size_t Staged::ChunkBytes(const Node& node, const Layout& layout) {
  const std::size_t fits_cache =
      std::min(node.core_cache_bytes / 2, node.tuning.largest_chunk_bytes);
  const std::size_t least_slice = RoundUp(node.tuning.least_slice_bytes, kCacheLine);
  return std::max(RoundDown(fits_cache, least_slice), layout.local.size() * least_slice);
}

Staged::Staged(Peers& peers)
    : peers_(peers),
      slots_(peers.slots),
      size_(peers.size),
      me_(peers.me),
      chunk_bytes_(ChunkBytes(peers.node, peers.layout)),
      slice_bytes_(RoundDown(chunk_bytes_ / size_, kCacheLine)) {}

void Staged::AllReduce(const Call& call) {
  const Reducer reduce = BestKernels().reducer(call.type, call.op);
  const Copier output = peers_.node.OutputCopier(2 * call.bytes);
  const NodeTuning& tuning = peers_.node.tuning;
  // Between two members, slicing saves no bytes.
  const bool suits_whole =
      call.bytes * (size_ - 1) <= tuning.most_bytes_reduced_whole || (size_ == 2 && output == Copy);
  if (call.bytes == 0 || tuning.all_reduce == NodeAllReduce::kWhole ||
      (suits_whole && tuning.all_reduce != NodeAllReduce::kSliced)) {
    return AllReduceWhole(call, reduce);
  }
  // A result that replaces its input is in cache already. Only this member knows whether it does,
  // so that must not choose the algorithm.
  AllReduceSliced(call, reduce, call.send == call.recv ? Copy : output);
}

// Everyone reduces everything: the fewest steps.
void Staged::AllReduceWhole(const Call& call, Reducer reduce) {
  const bool is_tiny = call.bytes <= Slots::kBytesBesideFlag;
  ForEachChunk(call.bytes, chunk_bytes_, [&](std::size_t at, std::size_t bytes) {
    Copy(is_tiny ? slots_.NextBesideFlag() : slots_.Next(bytes), call.send + at, bytes);
    slots_.Post();
    slots_.AwaitAll();
    for (int peer = 0; peer < size_; ++peer) {
      peers_.inputs[peer] = is_tiny ? slots_.BesideFlag(peer) : slots_.Slot(peer);
    }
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
  std::byte* slot = slots_.Next(pitch * size_);
  const auto give = [&](std::size_t at, int peer) {
    if (at >= call.bytes) return Move{};
    const Part part(std::min(chunk, call.bytes - at), size_, peer);
    return Move{slot + peer * pitch, call.send + at + part.offset, part.size};
  };
  const auto collect = [&](std::size_t at, int peer) {
    const Part part(std::min(chunk, call.bytes - at), size_, peer);
    peers_.traffic.bytes += 2 * part.size;
    return Move{call.recv + at + part.offset, slots_.Slot(peer) + peer * pitch, part.size};
  };
  peers_.ForEachOther([&](int peer) { CopyOutAndIn(Copy, {}, give(0, peer)); });
  ForEachChunk(call.bytes, chunk, [&](std::size_t at, std::size_t bytes) {
    slots_.Post();
    slots_.AwaitAll();
    slot = slots_.Next(pitch * size_);
    peers_.ForEachOther([&](int peer) {
      CopyOutAndIn(output, at > 0 ? collect(at - chunk, peer) : Move{}, give(at + chunk, peer));
    });

    const Part mine(bytes, size_, me_);
    for (int peer = 0; peer < size_; ++peer) peers_.inputs[peer] = slots_.Slot(peer) + me_ * pitch;
    peers_.inputs[me_] = call.send + at + mine.offset;
    reduce(slot + me_ * pitch, peers_.inputs.data(), size_, mine.size);
    output(call.recv + at + mine.offset, slot + me_ * pitch, mine.size);
    peers_.traffic.bytes += 2 * mine.size * (size_ - 1);
  });
  slots_.Post();
  slots_.AwaitAll();
  const std::size_t last = RoundDown(call.bytes - 1, chunk);
  peers_.ForEachOther([&](int peer) { CopyOutAndIn(output, collect(last, peer), {}); });
}

void Staged::ReduceScatter(const Call& call) {
  const Reducer reduce = BestKernels().reducer(call.type, call.op);
  ForEachChunk(call.bytes, slice_bytes_, [&](std::size_t at, std::size_t bytes) {
    const std::size_t pitch = RoundUp(bytes, kCacheLine);
    std::byte* slot = slots_.Next(pitch * size_);
    peers_.ForEachOther(
        [&](int peer) { Copy(slot + peer * pitch, call.send + peer * call.bytes + at, bytes); });
    slots_.Post();
    slots_.AwaitAll();
    for (int peer = 0; peer < size_; ++peer) peers_.inputs[peer] = slots_.Slot(peer) + me_ * pitch;
    peers_.inputs[me_] = call.send + me_ * call.bytes + at;
    reduce(call.recv + at, peers_.inputs.data(), size_, bytes);
  });
  peers_.traffic.bytes += 2 * call.bytes * (size_ - 1);
}

// Here and below, the next chunk is copied in while this one is copied out.
void Staged::AllGather(const Call& call) {
  const Copier output = peers_.node.OutputCopier(call.bytes * (size_ + 1));
  const auto give = [&](std::size_t at) {
    const std::size_t bytes = std::min(chunk_bytes_, call.bytes - at);
    return Move{slots_.Next(bytes), call.send + at, bytes};
  };
  CopyOutAndIn(Copy, {}, give(0));
  ForEachChunk(call.bytes, chunk_bytes_, [&](std::size_t at, std::size_t bytes) {
    slots_.Post();
    output(call.recv + me_ * call.bytes + at, call.send + at, bytes);
    slots_.AwaitAll();
    Move in = at + bytes < call.bytes ? give(at + bytes) : Move{};
    peers_.ForEachOther([&](int peer) {
      const Move out{call.recv + peer * call.bytes + at, slots_.Slot(peer), bytes};
      CopyOutAndIn(output, out, std::exchange(in, {}));
    });
  });
  peers_.traffic.bytes += call.bytes * size_;
}

void Staged::AllToAll(const Call& call) {
  const std::vector<int>& members = peers_.layout.local;
  const Copier output = peers_.node.OutputCopier(2 * call.bytes * size_);
  const std::size_t pitch = RoundUp(std::min(slice_bytes_, call.bytes), kCacheLine);
  const auto give = [&](std::size_t at, int peer) {
    return Move{slots_.Next(pitch * size_) + peer * pitch, call.sends[members[peer]] + at,
                std::min(slice_bytes_, call.bytes - at)};
  };
  peers_.ForEachOther([&](int peer) { CopyOutAndIn(Copy, {}, give(0, peer)); });
  ForEachChunk(call.bytes, slice_bytes_, [&](std::size_t at, std::size_t bytes) {
    slots_.Post();
    output(call.recvs[members[me_]] + at, call.sends[members[me_]] + at, bytes);
    slots_.AwaitAll();
    peers_.ForEachOther([&](int peer) {
      const Move out{call.recvs[members[peer]] + at, slots_.Slot(peer) + me_ * pitch, bytes};
      CopyOutAndIn(output, out, at + bytes < call.bytes ? give(at + bytes, peer) : Move{});
    });
  });
  peers_.traffic.bytes += 2 * call.bytes * (size_ - 1);
}

// The pieces are packed straight into the slot, and unpacked straight from the peers'.
void Staged::AllToAllOfPieces(const Call& call) {
  const std::vector<int>& members = peers_.layout.local;
  // A result that replaces its input is in cache already, and Copy leaves the own pieces alone.
  const bool is_in_place = call.sends[0] == call.recvs[0];
  const Copier output = is_in_place ? Copy : peers_.node.OutputCopier(2 * call.bytes * size_);
  const std::size_t piece = call.piece_bytes;
  ForEachChunk(call.bytes, slice_bytes_, [&](std::size_t start, std::size_t bytes) {
    // `move` gets a stretch's place in the caller's block and in the slice, and its size.
    const auto for_each_stretch = [&](const auto& move) {
      for (std::size_t at = start; at < start + bytes;) {
        const std::size_t size = std::min(piece - at % piece, start + bytes - at);
        move(at / piece * piece * size_ + at % piece, at - start, size);
        at += size;
      }
    };
    std::byte* const slot = slots_.Next(slice_bytes_ * size_);
    for_each_stretch([&](std::size_t in_block, std::size_t in_slice, std::size_t size) {
      peers_.ForEachOther([&](int peer) {
        Copy(slot + peer * slice_bytes_ + in_slice, call.sends[members[peer]] + in_block, size);
      });
    });
    slots_.Post();
    slots_.AwaitAll();
    for_each_stretch([&](std::size_t in_block, std::size_t in_slice, std::size_t size) {
      for (int peer = 0; peer < size_; ++peer) {
        const std::byte* const from = peer == me_
                                          ? call.sends[members[me_]] + in_block
                                          : slots_.Slot(peer) + me_ * slice_bytes_ + in_slice;
        output(call.recvs[members[peer]] + in_block, from, size);
      }
    });
  });
  peers_.traffic.bytes += 2 * call.bytes * (size_ - 1);
}

}  // namespace jaxmpi
