// The tree along which many members on one node wait for each other, and add up small arrays.
//
// It follows the hardware. Members that share a cache form a subtree, whose root joins the others
// of its NUMA domain, and so on for the socket and the node. So each domain's result leaves it
// once.
#pragma once

#include <vector>

#include "xla_overlay/base/layout.h"

namespace jaxmpi {

// The parent of each member, given where each is. Member zero is the root, and has kNobody.
std::vector<int> ParentsInTree(const std::vector<Domains>& members, std::size_t most_children);

}  // namespace jaxmpi
