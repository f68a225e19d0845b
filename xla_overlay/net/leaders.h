// Collectives among the leaders of a group's nodes, over MPI.
//
// A buffer has one part for each node. Parts travel in a circulant pattern: for any number of
// nodes that takes ceil(log2(nodes)) steps, and no leader sends more than the buffer's size. Each
// part is reduced on one node alone, so that all get the same bits.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "xla_overlay/kernels/copy.h"
#include "xla_overlay/kernels/kernels.h"
#include "xla_overlay/net/link.h"

namespace jaxmpi {

class Leaders {
 public:
  Leaders(const Layout& layout, Network& network, Link& link);

  // `in` may be `out`. Scratch memory is as large as the buffer, so callers pass chunks.
  void AllReduce(const std::byte* in, std::byte* out, std::size_t bytes, Type type, Op op);

  // These take one block for each member, sorted by node.
  void ReduceScatter(std::byte* data, std::size_t block_bytes, Reducer reduce);
  void AllGather(std::byte* data, std::size_t block_bytes);

  // For a group of one member a node, in one step and without packing.
  void ReduceScatterDirectly(const Call& call, std::size_t offset, std::size_t bytes);
  void AllGatherDirectly(const Call& call, Copier output);

 private:
  template <typename Visit>
  void ForEachRun(int first_part, int parts, const Visit& visit) const;
  void CutByMembers(std::size_t block_bytes);
  void ReduceParts(const std::byte* in, std::byte* out, Reducer reduce);
  void GatherParts(std::byte* data);
  std::optional<mpi::Number> LibraryNumber(Type type, Op op) const;
  bool SumInLibrary(const std::byte* in, std::byte* out, std::size_t bytes, Type type, Op op);
  void GatherAndReduce(const std::byte* in, std::byte* out, std::size_t bytes, Reducer reduce);
  std::byte* Scratch(std::size_t bytes);
  int LeaderAt(int distance) const { return layout_.leaders[(me_ + size_ + distance) % size_]; }

  Network& network_;
  const Layout& layout_;
  Link& link_;
  const int size_;
  const int me_;
  std::vector<int> halvings_;      // nodes, ceil(nodes / 2), ..., 1.
  std::vector<std::size_t> cuts_;  // Where each part starts, and then where the last ends.
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte> scratch_;
};

}  // namespace jaxmpi
