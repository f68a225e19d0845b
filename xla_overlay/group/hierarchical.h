// Reductions and gathers of a group that spans several nodes.
//
// They run as a pipeline of chunks. While a node's members fill one stage buffer, its leader
// exchanges the one before with the other leaders, and all copy out the one before that.
#pragma once

#include <cstddef>
#include <vector>

#include "xla_overlay/net/leaders.h"
#include "xla_overlay/shm/slots.h"

namespace jaxmpi {

class Hierarchical {
 public:
  static constexpr std::size_t kStages = 3;
  static std::size_t ChunkBytes(const Layout& layout);

  Hierarchical(const Layout& layout, const Node& node, Slots& slots, Network& network, Link& link,
               Traffic& shared_traffic);

  void AllReduce(const Call& call);
  void ReduceScatter(const Call& call);
  void AllGather(const Call& call);

 private:
  class Wire;

  template <typename Give, typename Fill, typename Exchange, typename Drain>
  void Pipeline(std::size_t count, std::size_t chunk, std::size_t stage_bytes_each,
                const Give& give, const Fill& fill, const Exchange& exchange, const Drain& drain);
  void ReduceSlots(std::byte* stage, std::size_t bytes, Reducer reduce);

  const Layout& layout_;
  const Node& node_;
  Slots& slots_;
  Traffic& traffic_;
  Leaders leaders_;
  const std::size_t chunk_bytes_;
  const bool flat_;  // One member on each node: nothing needs staging.
  std::vector<const std::byte*> inputs_;
};

}  // namespace jaxmpi
