#include "xla_overlay/group/all_to_all.h"

#include <algorithm>

namespace jaxmpi {

AllToAllBetweenNodes::AllToAllBetweenNodes(Peers& peers, NodeCollectives& on_node, Link& link,
                                           const Network& network, Leaders* leader,
                                           std::size_t chunk_bytes)
    : peers_(peers),
      on_node_(on_node),
      link_(link),
      network_(network),
      leader_(leader),
      tuning_(network.tuning),
      layout_(peers.layout),
      chunk_bytes_(chunk_bytes),
      nodes_(static_cast<int>(layout_.node_count())),
      node_(layout_.node[layout_.me]) {}

// Bruck's exchange sends each byte several times, and through one device. So it goes by the size of
// a packed message, which on full nodes is large even for tiny blocks.
NetworkAllToAll AllToAllBetweenNodes::Pick(std::size_t block_bytes) const {
  const bool is_possible =
      tuning_.all_to_all != NetworkAllToAll::kLibrary || LibraryCanServe(layout_, network_);
  if (tuning_.all_to_all != NetworkAllToAll::kAuto && is_possible) return tuning_.all_to_all;
  if (layout_.node_count() >= tuning_.least_nodes_for_bruck &&
      LargestMessage(block_bytes) <= tuning_.most_bytes_for_bruck) {
    return NetworkAllToAll::kBruck;
  }
  const bool packs = layout_.most_on_node > 1 && block_bytes <= tuning_.most_bytes_packed;
  return packs ? NetworkAllToAll::kPacked : NetworkAllToAll::kPairwise;
}

void AllToAllBetweenNodes::Run(const Call& call) {
  const NetworkAllToAll algorithm = Pick(call.bytes);
  if (algorithm == NetworkAllToAll::kPairwise) return Pairwise(call);
  Packed(call, algorithm);
}

void AllToAllBetweenNodes::MoveOnNode(const Call& call) {
  if (peers_.size > 1) return on_node_.Run(call);
  const Copier output = peers_.node.OwnBlockCopier(call.bytes, 2 * call.bytes * layout_.size());
  output(call.recvs[layout_.me], call.sends[layout_.me], call.bytes);
}

void AllToAllBetweenNodes::Pairwise(const Call& call) {
  // First, because a device that waits for its node takes no messages meanwhile.
  MoveOnNode(call);
  const int size = static_cast<int>(layout_.size());
  const int position = layout_.position[layout_.me];
  for (int distance = 1; distance < size; ++distance) {
    const int source = layout_.by_position[(position + size - distance) % size];
    const int target = layout_.by_position[(position + distance) % size];
    if (!layout_.IsLocal(source)) link_.Receive(source, call.recvs[source], call.bytes);
    if (!layout_.IsLocal(target)) link_.Send(target, call.sends[target], call.bytes);
    link_.EndStepWithinWindow();
  }
  link_.Finish();
}

void AllToAllBetweenNodes::Packed(const Call& call, NetworkAllToAll algorithm) {
  const bool in_log_steps = algorithm == NetworkAllToAll::kBruck;
  Slots& slots = peers_.slots;
  const int size = static_cast<int>(layout_.size());
  const std::size_t blocks_held = in_log_steps ? LargestMessage(nodes_) : size;
  const std::size_t longest = std::max<std::size_t>(chunk_bytes_ / blocks_held, 1);
  ForEachChunk(call.bytes, longest, [&](std::size_t at, std::size_t bytes) {
    const std::size_t all = MessageStart(nodes_, bytes);
    const Messages messages{slots.Common(Slots::kOutbox, all), slots.Common(Slots::kResults, all),
                            bytes};
    const auto pack = [&](std::byte* area, int node) {
      const int count = layout_.CountOn(node);
      std::byte* row = area + MessageStart(node, bytes) + bytes * peers_.me * count;
      for (int index = 0; index < count; ++index) {
        Copy(row + index * bytes, call.sends[layout_.MemberOn(node, index)] + at, bytes);
      }
    };
    for (int distance = 1; distance < nodes_; ++distance) pack(messages.outgoing, NodeAt(distance));
    slots.Barrier();
    if (algorithm != NetworkAllToAll::kLibrary) {
      in_log_steps ? RelayPacked(messages) : SendPacked(messages);
    } else if (leader_ != nullptr) {
      leader_->AllToAll(messages.outgoing, messages.incoming, bytes * peers_.size);
    }
    pack(messages.incoming, node_);
    slots.Barrier();
    for (int position = 0; position < size; ++position) {
      const std::byte* row = messages.incoming + bytes * position * peers_.size;
      Copy(call.recvs[layout_.by_position[position]] + at, row + bytes * peers_.me, bytes);
    }
  });
  if (peers_.size > 1) peers_.traffic.bytes += 2 * call.bytes * (size - 1);
}

// The members of a node take turns to carry a message, or a piece of a large one.
void AllToAllBetweenNodes::SendPacked(const Messages& messages) {
  const std::size_t block = messages.block_bytes;
  const int pieces = tuning_.SendersFor(LargestMessage(block));
  for (int turn = peers_.me; turn < (nodes_ - 1) * pieces; turn += peers_.size) {
    const int source = NodeAt(-1 - turn / pieces);
    const int target = NodeAt(1 + turn / pieces);
    const auto carrier = [&](int node) {
      return layout_.MemberOn(node, turn % layout_.CountOn(node));
    };
    const Part in(MessageBytes(source, node_, block), pieces, turn % pieces);
    const Part out(MessageBytes(node_, target, block), pieces, turn % pieces);
    link_.Receive(carrier(source), messages.incoming + MessageStart(source, block) + in.offset,
                  in.size);
    link_.Send(carrier(target), messages.outgoing + MessageStart(target, block) + out.offset,
               out.size);
    link_.EndStepWithinWindow();
  }
  link_.Finish();
}

// Bruck's exchange, among the leaders. A message that must go `distance` nodes on makes one hop for
// each bit of that number, together with all others that have the bit.
void AllToAllBetweenNodes::RelayPacked(const Messages& messages) {
  if (peers_.me != 0) return;
  const std::size_t block = messages.block_bytes;
  const std::size_t pitch = LargestMessage(block);
  in_transit_.resize(std::max(in_transit_.size(), 2 * pitch * nodes_));
  const auto held = [&](int distance) { return in_transit_.data() + distance * pitch; };
  // Of the message that is here once the hops below `hop` are made.
  const auto bytes_of = [&](int distance, int hop) {
    const int gone = distance % hop;
    return MessageBytes(NodeAt(-gone), NodeAt(distance - gone), block);
  };
  for (int distance = 1; distance < nodes_; ++distance) {
    Copy(held(distance), messages.outgoing + MessageStart(NodeAt(distance), block),
         bytes_of(distance, 1));
  }
  int hop = 1;
  for (; hop < nodes_; hop *= 2) {
    std::byte* const sent = held(nodes_);
    std::byte* received = sent;
    std::size_t due = 0;
    for (int distance = hop; distance < nodes_; distance = (distance + 1) | hop) {
      received = std::copy_n(held(distance), bytes_of(distance, hop), received);
      due += bytes_of(distance, 2 * hop);
    }
    link_.Send(layout_.MemberOn(NodeAt(hop), 0), sent, received - sent);
    link_.Receive(layout_.MemberOn(NodeAt(-hop), 0), received, due);
    link_.Finish();
    for (int distance = hop; distance < nodes_; distance = (distance + 1) | hop) {
      Copy(held(distance), received, bytes_of(distance, 2 * hop));
      received += bytes_of(distance, 2 * hop);
    }
  }
  for (int distance = 1; distance < nodes_; ++distance) {
    Copy(messages.incoming + MessageStart(NodeAt(-distance), block), held(distance),
         bytes_of(distance, hop));
  }
}

}  // namespace jaxmpi
