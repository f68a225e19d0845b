// The all-to-all of a group that spans several nodes.
//
// Large blocks go straight from device to device, as passing through another would only add copies.
// Small ones are packed into one message for each pair of nodes.
#pragma once

#include <cstddef>
#include <vector>

#include "xla_overlay/net/leaders.h"
#include "xla_overlay/shm/node_collectives.h"

namespace jaxmpi {

class AllToAllBetweenNodes {
 public:
  // A member packs at most `chunk_bytes` at a time. Only the first of a node has a `leader`.
  AllToAllBetweenNodes(Peers& peers, NodeCollectives& on_node, Link& link, const Network& network,
                       Leaders* leader, std::size_t chunk_bytes);

  void Run(const Call& call);

 private:
  // A packed message holds the blocks of the source's members, in order, for the target's.
  struct Messages {
    std::byte* outgoing;  // To each node, in order.
    std::byte* incoming;
    std::size_t block_bytes;
  };

  NetworkAllToAll Pick(std::size_t block_bytes) const;
  void Pairwise(const Call& call);
  void MoveOnNode(const Call& call);
  void Packed(const Call& call, NetworkAllToAll algorithm);
  void SendPacked(const Messages& messages);
  void RelayPacked(const Messages& messages);

  int NodeAt(int distance) const { return ((node_ + distance) % nodes_ + nodes_) % nodes_; }
  std::size_t MessageBytes(int source, int target, std::size_t block_bytes) const {
    return block_bytes * layout_.CountOn(source) * layout_.CountOn(target);
  }
  std::size_t LargestMessage(std::size_t block_bytes) const {
    return block_bytes * layout_.most_on_node * layout_.most_on_node;
  }
  std::size_t MessageStart(int other_node, std::size_t block_bytes) const {
    return block_bytes * layout_.node_start[other_node] * peers_.size;
  }

  Peers& peers_;
  NodeCollectives& on_node_;
  Link& link_;
  const Network& network_;
  Leaders* const leader_;
  const NetworkTuning& tuning_;
  const Layout& layout_;
  const std::size_t chunk_bytes_;
  const int nodes_;
  const int node_;
  std::vector<std::byte> in_transit_;
};

}  // namespace jaxmpi
