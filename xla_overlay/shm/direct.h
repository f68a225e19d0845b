// One node's collectives in a single copy: members read each other's own buffers.
#pragma once

#include <cstddef>
#include <vector>

#include "xla_overlay/shm/peers.h"

namespace jaxmpi {

class Direct {
 public:
  explicit Direct(Peers& peers) : peers_(peers), slots_(peers.slots) {}

  // The step that comes before each of the others.
  void ShareAddresses(const Call& call, int note);

  void AllReduce(const Call& call);
  void ReduceScatter(const Call& call);
  void AllGather(const Call& call);
  void AllToAll(const Call& call);

 private:
  std::byte* AddressFrom(int peer, std::size_t index = 0) const {
    return Blocks{slots_.Slot(peer)}[index];
  }
  void Reduce(const Call& call, std::byte* out, std::size_t offset, std::size_t bytes);

  Peers& peers_;
  Slots& slots_;
  std::vector<std::byte> scratch_;
};

}  // namespace jaxmpi
