// One node's collectives through the slots: each byte is copied in by one member and out by
// another.
#pragma once

#include <cstddef>

#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

class Staged {
 public:
  static std::size_t ChunkBytes(const Node& node, const Layout& layout);

  explicit Staged(Peers& peers);

  std::size_t chunk_bytes() const { return chunk_bytes_; }

  void AllReduce(const Call& call);
  void ReduceScatter(const Call& call);
  void AllGather(const Call& call);
  void AllToAll(const Call& call);
  void AllToAllOfPieces(const Call& call);

 private:
  void AllReduceWhole(const Call& call, Reducer reduce);
  void AllReduceSliced(const Call& call, Reducer reduce, Copier output);

  Peers& peers_;
  Slots& slots_;
  const int size_;
  const int me_;
  const std::size_t chunk_bytes_;
  const std::size_t slice_bytes_;  // A chunk has one slice for each member.
};

}  // namespace jaxmpi
