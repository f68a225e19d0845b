#include "xla_overlay/shm/tree.h"

#include <map>

#include "xla_overlay/base/call.h"

namespace jaxmpi {

std::vector<int> ParentsInTree(const std::vector<Domains>& members, std::size_t most_children) {
  std::vector<int> parents(members.size(), kNobody);
  for (auto levels = static_cast<int>(std::tuple_size_v<Domains>); levels >= 0; --levels) {
    std::map<std::vector<int>, std::vector<int>> roots_in_domain;
    for (int member = 0; member < static_cast<int>(members.size()); ++member) {
      if (parents[member] != kNobody) continue;
      const auto outermost = members[member].begin();
      std::vector<int>& earlier = roots_in_domain[{outermost, outermost + levels}];
      if (!earlier.empty()) parents[member] = earlier[(earlier.size() - 1) / most_children];
      earlier.push_back(member);
    }
  }
  return parents;
}

}  // namespace jaxmpi
