// Collectives among the members of a group that are on one node.
//
// There are two ways, which give the same bits. Staged: messages move through the slots, in chunks
// that stay in cache. Direct: members read each other's own buffers, which takes more steps and,
// between processes, system calls.
#pragma once

#include <map>
#include <utility>

#include "xla_overlay/shm/chooser.h"
#include "xla_overlay/shm/direct.h"
#include "xla_overlay/shm/staged.h"

namespace jaxmpi {

class NodeCollectives {
 public:
  explicit NodeCollectives(Peers& peers) : peers_(peers), staged_(peers), direct_(peers) {}

  // Of an all-to-all or a permute, moves the blocks that stay on the node. For the other
  // collectives the whole group must be here.
  void Run(const Call& call);

 private:
  bool MayGoDirect(const Call& call) const;
  Chooser* ChooserFor(const Call& call);
  void Permute(const Call& call);

  Peers& peers_;
  Staged staged_;
  Direct direct_;
  std::map<std::pair<Kind, int>, Chooser> choosers_;  // By the size's power of two.
};

}  // namespace jaxmpi
