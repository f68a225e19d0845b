// Reductions and gathers of a group that spans several nodes.
//
// They run as a pipeline of chunks. While a node's members fill one stage buffer, its senders have
// the ones before it on the network, and all copy out the oldest.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "xla_overlay/net/leaders.h"
#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

class Hierarchical {
 public:
  static std::size_t ChunkBytes(const Layout& layout, const NetworkTuning& tuning);
  static std::size_t Stages(const NetworkTuning& tuning) { return tuning.chunks_in_flight + 2; }

  Hierarchical(Peers& peers, Network& network, Link& link);

  void AllReduce(const Call& call);
  void ReduceScatter(const Call& call);
  void AllGather(const Call& call);

  // Null unless this member is the first of its node.
  Leaders* first_leader() { return slice_ == 0 ? &*leaders_ : nullptr; }

 private:
  bool IsDirect(bool prefers_library) const;
  template <typename Give, typename Fill, typename Start, typename Drain>
  void Pipeline(std::size_t count, std::size_t chunk, std::size_t stage_bytes_each,
                const Give& give, const Fill& fill, const Start& start, const Drain& drain);
  void AllReduceFlat(const Call& call, NetworkAllReduce algorithm);
  void ReduceSlots(std::byte* stage, std::size_t bytes, Reducer reduce, int senders);

  Peers& peers_;
  const Layout& layout_;
  Slots& slots_;
  const Network& network_;
  const NetworkTuning& tuning_;
  const std::size_t chunk_bytes_;
  const bool flat_;  // One member on each node: nothing needs staging.
  // Each sender exchanges its own slice of a chunk with its like on the other nodes. The first is
  // the node's leader.
  const int most_senders_;
  int slice_ = kNobody;
  std::optional<Leaders> leaders_;  // Only for a sender.
};

}  // namespace jaxmpi
