#include "xla_overlay/base/layout.h"

#include <algorithm>
#include <map>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/hash.h"

namespace jaxmpi {

GroupKey GroupKey::With(std::uint64_t value) const {
  const std::uint64_t mixed = Mix(low + value + 0x9e3779b97f4a7c15);
  return {mixed, Mix(high ^ mixed) + low};
}

GroupKey KeyOf(const std::vector<Device>& devices) {
  GroupKey key;
  for (const Device& device : devices) key = key.With(device.process).With(device.index);
  return key;
}

Layout::Layout(const std::vector<Process>& processes, const std::vector<Device>& devices, int me)
    : key(KeyOf(devices)),
      me(me),
      ascending(std::is_sorted(devices.begin(), devices.end())),
      devices(devices) {
  const int members = static_cast<int>(devices.size());
  if (me < 0 || me >= members) Throw("a group of ", members, " devices has no member ", me);
  std::map<int, int> numbers;
  std::vector<int> counts;
  for (int member = 0; member < members; ++member) {
    const int owner = devices[member].process;
    if (owner < 0 || owner >= static_cast<int>(processes.size())) {
      Throw("a group has a device of process ", owner, ", but the job has ", processes.size());
    }
    const auto [entry, is_new] = numbers.emplace(processes[owner].node, numbers.size());
    if (is_new) counts.push_back(0);
    node.push_back(entry->second);
    position.push_back(counts[entry->second]++);
  }
  fewest_on_node = *std::min_element(counts.begin(), counts.end());
  most_on_node = *std::max_element(counts.begin(), counts.end());
  by_position.resize(members);
  node_start.push_back(0);
  for (const int count : counts) node_start.push_back(node_start.back() + count);
  for (int member = 0; member < members; ++member) {
    position[member] += node_start[node[member]];
    by_position[position[member]] = member;
    if (IsLocal(member)) local.push_back(member);
  }
}

}  // namespace jaxmpi
