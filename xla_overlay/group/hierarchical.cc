#include "xla_overlay/group/hierarchical.h"

#include <algorithm>
#include <utility>

#include "xla_overlay/shm/tree_all_reduce.h"

namespace jaxmpi {

std::size_t Hierarchical::ChunkBytes(const Layout& layout, const NetworkTuning& tuning) {
  return std::max(RoundDown(tuning.chunk_bytes, kCacheLine), layout.size() * kCacheLine);
}

Hierarchical::Hierarchical(Peers& peers, Network& network, Link& link)
    : peers_(peers),
      layout_(peers.layout),
      slots_(peers.slots),
      network_(network),
      tuning_(network.tuning),
      chunk_bytes_(ChunkBytes(layout_, tuning_)),
      flat_(layout_.most_on_node == 1),
      most_senders_(std::min(static_cast<int>(tuning_.most_senders), layout_.fewest_on_node)) {
  // Senders are spread over the node, and so over its sockets and network cards.
  for (int slice = 0; slice < most_senders_; ++slice) {
    if (slice * peers.size / most_senders_ != peers.me) continue;
    std::vector<int> senders(layout_.node_count());
    for (int node = 0; node < static_cast<int>(senders.size()); ++node) {
      senders[node] = layout_.MemberOn(node, slice * layout_.CountOn(node) / most_senders_);
    }
    slice_ = slice;
    leaders_.emplace(layout_, std::move(senders), network, link);
  }
}

// Cuts `count` items into chunks, each of which takes `stage_bytes_each` of a stage for every item.
// `give` fills a member's slot before the step, and the other three follow it.
template <typename Give, typename Fill, typename Start, typename Drain>
void Hierarchical::Pipeline(std::size_t count, std::size_t chunk, std::size_t stage_bytes_each,
                            const Give& give, const Fill& fill, const Start& start,
                            const Drain& drain) {
  const std::size_t chunks = DivideUp(count, chunk);
  const std::size_t in_flight = std::min(chunks, tuning_.chunks_in_flight);
  const std::size_t stage_count = std::min(chunks, Stages(tuning_));
  const std::size_t pitch = RoundUp(std::min(count, chunk) * stage_bytes_each, kCacheLine);
  std::byte* stages = slots_.Common(Slots::kResults, pitch * stage_count);
  const auto stage = [&](std::size_t index) { return stages + index % stage_count * pitch; };
  const auto length = [&](std::size_t index) { return std::min(chunk, count - index * chunk); };
  for (std::size_t step = 0; step <= chunks + in_flight; ++step) {
    if (step < chunks) {
      give(step * chunk, length(step));
    } else {
      slots_.Next(0);
    }
    slots_.Post();
    slots_.AwaitAll();
    if (leaders_ && step >= 1 && step <= chunks) start(stage(step - 1), length(step - 1));
    if (step < chunks) fill(stage(step), step * chunk, length(step));
    if (step > in_flight) {
      const std::size_t oldest = step - in_flight - 1;
      drain(stage(oldest), oldest * chunk, length(oldest));
    }
    if (leaders_ && step >= in_flight) leaders_->FinishOldest();
  }
}

// A lone sender is busy with the network, so the others share this work.
void Hierarchical::ReduceSlots(std::byte* stage, std::size_t bytes, Reducer reduce, int senders) {
  if (peers_.size == 1) return Copy(stage, slots_.Slot(0), bytes);
  peers_.traffic.bytes += bytes;
  const int spared = senders == 1 ? 1 : 0;
  if (peers_.me < spared) return;
  const auto [at, size] = Part(bytes, peers_.size - spared, peers_.me - spared);
  for (int peer = 0; peer < peers_.size; ++peer) peers_.inputs[peer] = slots_.Slot(peer) + at;
  reduce(stage + at, peers_.inputs.data(), peers_.size, size);
  peers_.traffic.bytes += size * peers_.size;
}

void Hierarchical::AllReduceFlat(const Call& call, NetworkAllReduce algorithm) {
  std::size_t in_flight = 0;
  ForEachChunk(call.bytes, chunk_bytes_, [&](std::size_t at, std::size_t bytes) {
    leaders_->StartAllReduce(algorithm, call.send + at, call.recv + at, bytes, call.type, call.op);
    if (++in_flight < tuning_.chunks_in_flight) return;
    leaders_->FinishOldest();
    --in_flight;
  });
  for (; in_flight > 0; --in_flight) leaders_->FinishOldest();
}

void Hierarchical::AllReduce(const Call& call) {
  const Wire wire(call, layout_.size());
  const std::size_t wire_bytes = wire.Bytes(wire.count());
  const auto algorithm = PickAllReduce(layout_, network_, wire_bytes, wire.type(), call.op);
  const auto start = [&](std::byte* data, std::size_t bytes) {
    leaders_->StartAllReduce(algorithm, data, data, bytes, wire.type(), call.op);
  };
  if (flat_ && !wire.widened()) {
    AllReduceFlat(call, algorithm);
  } else if (peers_.node.tuning.ReducesInTree(wire_bytes)) {
    AllReduceInTree(peers_, call, chunk_bytes_, [&](std::byte* result, std::size_t bytes) {
      start(result, bytes);
      leaders_->FinishOldest();
    });
  } else {
    const int worth = tuning_.SendersFor(std::min(wire_bytes, chunk_bytes_));
    const int senders =
        algorithm == NetworkAllReduce::kLibrary ? 1 : std::min(worth, most_senders_);
    const Reducer reduce = BestKernels().reducer(wire.type(), call.op);
    Pipeline(
        wire.count(), chunk_bytes_ / wire.Bytes(1), wire.Bytes(1),
        [&](std::size_t first, std::size_t count) {
          wire.Load(slots_.Next(wire.Bytes(count)), call.send, first, count);
        },
        [&](std::byte* stage, std::size_t, std::size_t count) {
          ReduceSlots(stage, wire.Bytes(count), reduce, senders);
        },
        [&](std::byte* stage, std::size_t count) {
          const Part part(wire.Bytes(count), senders, slice_);
          if (slice_ < senders) start(stage + part.offset, part.size);
        },
        [&](const std::byte* stage, std::size_t first, std::size_t count) {
          wire.Store(call.recv, first, stage, count);
          if (peers_.size > 1) peers_.traffic.bytes += wire.Bytes(count);
        });
  }
}

bool Hierarchical::IsDirect(bool prefers_library) const {
  return flat_ && layout_.size() <= tuning_.most_nodes_in_one_step &&
         !(prefers_library && LibraryCanServe(layout_, network_));
}

// A chunk is the same window of every member's block.
void Hierarchical::ReduceScatter(const Call& call) {
  const std::size_t members = layout_.size();
  const std::size_t window = RoundDown(chunk_bytes_ / members, kCacheLine);
  if (IsDirect(tuning_.reduce_scatter_in_library)) {
    for (std::size_t at = 0; at < call.bytes; at += window) {
      leaders_->ReduceScatterDirectly(call, at, std::min(window, call.bytes - at));
    }
    return;
  }
  const Wire wire(call, members);
  const Reducer reduce = BestKernels().reducer(wire.type(), call.op);
  Pipeline(
      wire.count(), window / wire.Bytes(1), wire.Bytes(members),
      [&](std::size_t first, std::size_t count) {
        std::byte* slot = slots_.Next(wire.Bytes(count) * members);
        for (std::size_t member = 0; member < members; ++member) {
          wire.Load(slot + layout_.position[member] * wire.Bytes(count),
                    call.send + member * call.bytes, first, count);
        }
      },
      [&](std::byte* stage, std::size_t, std::size_t count) {
        ReduceSlots(stage, wire.Bytes(count) * members, reduce, 1);
      },
      [&](std::byte* stage, std::size_t count) {
        if (slice_ == 0)
          leaders_->StartReduceScatter(stage, wire.Bytes(count), wire.type(), call.op);
      },
      [&](const std::byte* stage, std::size_t first, std::size_t count) {
        wire.Store(call.recv, first, stage + layout_.position[layout_.me] * wire.Bytes(count),
                   count);
      });
}

void Hierarchical::AllGather(const Call& call) {
  const std::size_t members = layout_.size();
  if (IsDirect(tuning_.all_gather_in_library)) {
    return leaders_->AllGatherDirectly(
        call, peers_.node.OwnBlockCopier(call.bytes, call.bytes * (members + 1)));
  }
  if (flat_) {
    Copy(call.recv + layout_.me * call.bytes, call.send, call.bytes);
    leaders_->StartAllGather(call.recv, call.bytes);
    return leaders_->FinishOldest();
  }
  Pipeline(
      call.bytes, RoundDown(chunk_bytes_ / members, kCacheLine), members,
      [&](std::size_t, std::size_t) { slots_.Next(0); },
      [&](std::byte* stage, std::size_t at, std::size_t bytes) {
        Copy(stage + layout_.position[layout_.me] * bytes, call.send + at, bytes);
      },
      [&](std::byte* stage, std::size_t bytes) {
        if (slice_ == 0) leaders_->StartAllGather(stage, bytes);
      },
      [&](const std::byte* stage, std::size_t at, std::size_t bytes) {
        for (std::size_t member = 0; member < members; ++member) {
          Copy(call.recv + member * call.bytes + at, stage + layout_.position[member] * bytes,
               bytes);
        }
        if (peers_.size > 1) peers_.traffic.bytes += bytes * members;
      });
}

}  // namespace jaxmpi
