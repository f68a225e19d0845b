// Reductions and gathers among one member of each of a group's nodes, over MPI.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "xla_overlay/kernels/copy.h"
#include "xla_overlay/net/circulant.h"

namespace jaxmpi {

// Whether the site's own collectives can serve this group.
bool LibraryCanServe(const Layout& layout, const Network& network);

// For a whole call, of `bytes` on the wire. Any member can tell.
NetworkAllReduce PickAllReduce(const Layout& layout, const Network& network, std::size_t bytes,
                               Type type, Op op);

class Leaders {
 public:
  // `members` has one of each node, this one among them.
  Leaders(const Layout& layout, std::vector<int> members, Network& network, Link& link);

  // These start one chunk, whose buffers are in use until FinishOldest has been called for it.
  // `in` may be `out`. After a call's last chunk, call EndCall.
  void StartAllReduce(NetworkAllReduce algorithm, const std::byte* in, std::byte* out,
                      std::size_t bytes, Type type, Op op);
  // These two take one block for each member of the group, sorted by node.
  void StartReduceScatter(std::byte* data, std::size_t block_bytes, Type type, Op op);
  void StartAllGather(std::byte* data, std::size_t block_bytes);
  void FinishOldest() { circulant_.FinishOldest(); }
  void EndCall() { library_turn_.reset(); }

  // Swaps with each other node `block_bytes` for each of its members, by the library if it is free.
  void AllToAll(const std::byte* in, std::byte* out, std::size_t block_bytes);

  // For a group of one member a node, in one step and without packing.
  void ReduceScatterDirectly(const Call& call, std::size_t offset, std::size_t bytes);
  void AllGatherDirectly(const Call& call, Copier output);

 private:
  bool HaveLibraryTurn();
  bool UsesLibrary(bool is_wanted, std::size_t block_bytes);
  void CountForEachNode(std::size_t each_member);
  void GatherAndReduce(const std::byte* in, std::byte* out, std::size_t bytes, Reducer reduce);
  void ReduceByDoubling(const std::byte* in, std::byte* out, std::size_t bytes, Reducer reduce);
  std::byte* Scratch(std::size_t bytes);
  int MemberAt(int distance) const { return circulant_.MemberAt(distance); }

  Network& network_;
  const Layout& layout_;
  Link& link_;
  const std::vector<int> members_;
  const int size_;
  const int me_;
  Circulant circulant_;
  std::optional<std::unique_lock<std::mutex>> library_turn_;  // Set once the leaders have agreed.
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte> scratch_;
  std::vector<int> counts_, starts_;
};

}  // namespace jaxmpi
