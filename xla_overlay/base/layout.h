// Where the processes of a job, and the members of a group, are.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

namespace jaxmpi {

// The socket, NUMA domain and last-level cache that a process is bound to. Each is a number that
// means something on its own node only, or -1 if the process may run in several.
using Domains = std::array<int, 3>;

struct Process {
  int rank = 0;  // The launcher's, for messages to the user. MPI addresses it by its index.
  int node = 0;  // Processes of one node share an arena.
  int pid = 0;
  Domains domains{};
};

struct Roster {
  int rank() const { return processes[process].rank; }

  std::vector<Process> processes;
  int process = 0;  // This one.
};

struct Device {
  int process = 0;
  int index = 0;  // Within the process.

  bool operator==(const Device& other) const {
    return process == other.process && index == other.index;
  }
  bool operator<(const Device& other) const {
    return std::tie(process, index) < std::tie(other.process, other.index);
  }
};

// A 128-bit hash of a group's devices, in order: the name that all members reach without talking.
struct GroupKey {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  GroupKey With(std::uint64_t value) const;
  bool operator==(const GroupKey& other) const { return high == other.high && low == other.low; }
  bool operator<(const GroupKey& other) const {
    return std::tie(high, low) < std::tie(other.high, other.low);
  }
};

GroupKey KeyOf(const std::vector<Device>& devices);

// A group as one of its members sees it. Nodes are numbered by their first member, who leads them.
struct Layout {
  Layout(const std::vector<Process>& processes, const std::vector<Device>& devices, int me);

  std::size_t size() const { return devices.size(); }
  std::size_t node_count() const { return node_start.size() - 1; }
  int CountOn(int node) const { return node_start[node + 1] - node_start[node]; }
  int MemberOn(int node, int index) const { return by_position[node_start[node] + index]; }
  bool IsLocal(int member) const { return node[member] == node[me]; }
  int ProcessOf(int member) const { return devices[member].process; }
  int LocalIndex(int member) const { return position[member] - node_start[node[member]]; }

  GroupKey key;
  int me;
  bool ascending;                // The devices are in the job's own order.
  std::vector<Device> devices;   // Of each member.
  std::vector<int> node;         // Of each member.
  std::vector<int> position;     // Of each member, when they are sorted by node.
  std::vector<int> by_position;  // The members in that order.
  std::vector<int> node_start;   // The position of each node's leader, and then the group's size.
  std::vector<int> local;        // The members on this node.
  int fewest_on_node = 0, most_on_node = 0;
};

}  // namespace jaxmpi
