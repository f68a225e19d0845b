#include "xla_overlay/group/hierarchical.h"

#include <algorithm>

#include "xla_overlay/group/tuning.h"
#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

// The type in which partial results travel. Sums and products of 16-bit floats go as float32, so
// that they are rounded once.
class Hierarchical::Wire {
 public:
  Wire(const Call& call, std::size_t members)
      : call_type_(call.type),
        widened_((call.type == Type::kFloat16 || call.type == Type::kBfloat16) &&
                 (call.op == Op::kSum || call.op == Op::kProduct) && members > 2) {}

  bool widened() const { return widened_; }
  Type type() const { return widened_ ? Type::kFloat32 : call_type_; }
  std::size_t Bytes(std::size_t count) const { return count * Width(type()); }

  void Load(std::byte* wire, const std::byte* array, std::size_t first, std::size_t count) const {
    const std::byte* from = array + first * Width(call_type_);
    widened_ ? BestKernels().widener(call_type_)(wire, from, count)
             : Copy(wire, from, Bytes(count));
  }

  void Store(std::byte* array, std::size_t first, const std::byte* wire, std::size_t count) const {
    std::byte* to = array + first * Width(call_type_);
    widened_ ? BestKernels().narrower(call_type_)(to, wire, count) : Copy(to, wire, Bytes(count));
  }

 private:
  Type call_type_;
  bool widened_;
};

std::size_t Hierarchical::ChunkBytes(const Layout& layout) {
  return std::max(tuning::kChunkBytesBetweenNodes, layout.size() * kCacheLine);
}

Hierarchical::Hierarchical(const Layout& layout, const Node& node, Slots& slots, Network& network,
                           Link& link, Traffic& shared_traffic)
    : layout_(layout),
      node_(node),
      slots_(slots),
      traffic_(shared_traffic),
      leaders_(layout, network, link),
      chunk_bytes_(ChunkBytes(layout_)),
      flat_(layout_.node_count() == layout_.size()),
      inputs_(slots.size()) {}

// Cuts `count` items into chunks, each of which takes `stage_bytes_each` of a stage for every item.
// `give` fills a member's slot before the step, and the other three follow it.
template <typename Give, typename Fill, typename Exchange, typename Drain>
void Hierarchical::Pipeline(std::size_t count, std::size_t chunk, std::size_t stage_bytes_each,
                            const Give& give, const Fill& fill, const Exchange& exchange,
                            const Drain& drain) {
  const std::size_t chunks = DivideUp(count, chunk);
  const std::size_t pitch = RoundUp(std::min(count, chunk) * stage_bytes_each, kCacheLine);
  std::byte* stages = slots_.Common(pitch * std::min(chunks, kStages));
  const auto stage = [&](std::size_t index) { return stages + index % kStages * pitch; };
  const auto length = [&](std::size_t index) { return std::min(chunk, count - index * chunk); };
  for (std::size_t step = 0; step < chunks + 2; ++step) {
    if (step < chunks) {
      give(step * chunk, length(step));
    } else {
      slots_.Next(0);
    }
    slots_.Post();
    slots_.AwaitAll();
    if (step < chunks) fill(stage(step), step * chunk, length(step));
    if (step >= 1 && step <= chunks && slots_.me() == 0)
      exchange(stage(step - 1), length(step - 1));
    if (step >= 2) drain(stage(step - 2), (step - 2) * chunk, length(step - 2));
  }
}

// The leader is busy with the network, so the others share this work.
void Hierarchical::ReduceSlots(std::byte* stage, std::size_t bytes, Reducer reduce) {
  const int workers = slots_.size() - 1;
  if (workers == 0) return Copy(stage, slots_.Slot(0), bytes);
  traffic_.bytes += bytes;
  if (slots_.me() == 0) return;
  const auto [at, size] = Part(bytes, workers, slots_.me() - 1);
  for (int peer = 0; peer < slots_.size(); ++peer) inputs_[peer] = slots_.Slot(peer) + at;
  reduce(stage + at, inputs_.data(), inputs_.size(), size);
  traffic_.bytes += size * slots_.size();
}

void Hierarchical::AllReduce(const Call& call) {
  const Wire wire(call, layout_.size());
  if (flat_ && !wire.widened()) {
    for (std::size_t at = 0; at < call.bytes; at += chunk_bytes_) {
      const std::size_t bytes = std::min(chunk_bytes_, call.bytes - at);
      leaders_.AllReduce(call.send + at, call.recv + at, bytes, call.type, call.op);
    }
    return;
  }
  const Reducer reduce = BestKernels().reducer(wire.type(), call.op);
  Pipeline(
      call.bytes / Width(call.type), chunk_bytes_ / wire.Bytes(1), wire.Bytes(1),
      [&](std::size_t first, std::size_t count) {
        wire.Load(slots_.Next(wire.Bytes(count)), call.send, first, count);
      },
      [&](std::byte* stage, std::size_t, std::size_t count) {
        ReduceSlots(stage, wire.Bytes(count), reduce);
      },
      [&](std::byte* stage, std::size_t count) {
        leaders_.AllReduce(stage, stage, wire.Bytes(count), wire.type(), call.op);
      },
      [&](const std::byte* stage, std::size_t first, std::size_t count) {
        wire.Store(call.recv, first, stage, count);
        if (slots_.size() > 1) traffic_.bytes += wire.Bytes(count);
      });
}

// A chunk is the same window of every member's block.
void Hierarchical::ReduceScatter(const Call& call) {
  const std::size_t members = layout_.size();
  const std::size_t window = RoundDown(chunk_bytes_ / members, kCacheLine);
  if (flat_ && members <= tuning::kMostNodesInOneStep) {
    for (std::size_t at = 0; at < call.bytes; at += window) {
      leaders_.ReduceScatterDirectly(call, at, std::min(window, call.bytes - at));
    }
    return;
  }
  const Wire wire(call, members);
  const Reducer reduce = BestKernels().reducer(wire.type(), call.op);
  Pipeline(
      call.bytes / Width(call.type), window / wire.Bytes(1), wire.Bytes(members),
      [&](std::size_t first, std::size_t count) {
        std::byte* slot = slots_.Next(wire.Bytes(count) * members);
        for (std::size_t member = 0; member < members; ++member) {
          wire.Load(slot + layout_.position[member] * wire.Bytes(count),
                    call.send + member * call.bytes, first, count);
        }
      },
      [&](std::byte* stage, std::size_t, std::size_t count) {
        ReduceSlots(stage, wire.Bytes(count) * members, reduce);
      },
      [&](std::byte* stage, std::size_t count) {
        leaders_.ReduceScatter(stage, wire.Bytes(count), reduce);
      },
      [&](const std::byte* stage, std::size_t first, std::size_t count) {
        wire.Store(call.recv, first, stage + layout_.position[layout_.me] * wire.Bytes(count),
                   count);
      });
}

void Hierarchical::AllGather(const Call& call) {
  const std::size_t members = layout_.size();
  if (flat_ && members <= tuning::kMostNodesInOneStep) {
    return leaders_.AllGatherDirectly(call, node_.OutputCopier(call.bytes * (members + 1)));
  }
  if (flat_) {
    Copy(call.recv + layout_.me * call.bytes, call.send, call.bytes);
    return leaders_.AllGather(call.recv, call.bytes);
  }
  Pipeline(
      call.bytes, RoundDown(chunk_bytes_ / members, kCacheLine), members,
      [&](std::size_t, std::size_t) { slots_.Next(0); },
      [&](std::byte* stage, std::size_t at, std::size_t bytes) {
        Copy(stage + layout_.position[layout_.me] * bytes, call.send + at, bytes);
      },
      [&](std::byte* stage, std::size_t bytes) { leaders_.AllGather(stage, bytes); },
      [&](const std::byte* stage, std::size_t at, std::size_t bytes) {
        for (std::size_t member = 0; member < members; ++member) {
          Copy(call.recv + member * call.bytes + at, stage + layout_.position[member] * bytes,
               bytes);
        }
        if (slots_.size() > 1) traffic_.bytes += bytes * members;
      });
}

}  // namespace jaxmpi
