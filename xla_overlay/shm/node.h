// What a process knows of its node. All processes of a node must have the same values, as they
// choose the algorithms.
#pragma once

#include <algorithm>
#include <cstddef>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/kernels/copy.h"
#include "xla_overlay/shm/arena.h"
#include "xla_overlay/shm/buffers.h"

namespace jaxmpi {

enum class Use : std::uint8_t { kAuto, kOff, kOn };
enum class NodeAllReduce : std::uint8_t { kAuto, kWhole, kTree, kSliced };

// group/tuning.cc gives the values, and the meaning of each.
struct NodeTuning {
  bool UsesTree(std::size_t members) const { return members >= least_members_for_tree; }
  // For a group in which the tree is an option.
  bool ReducesInTree(std::size_t bytes) const {
    return all_reduce == NodeAllReduce::kAuto ? bytes <= most_bytes_in_tree
                                              : all_reduce == NodeAllReduce::kTree;
  }

  Use direct_reads, streaming_stores;
  NodeAllReduce all_reduce;
  std::size_t most_bytes_reduced_whole, most_bytes_in_tree, least_members_for_tree, most_children;
  std::size_t least_direct_bytes_in_process, least_direct_bytes_between_processes;
  std::size_t least_slice_bytes, largest_chunk_bytes, most_bytes_cached, least_own_bytes_streamed;
  Patience patience;
};

struct NodeFacts {
  bool single_copy = false;  // The kernel lets the node's processes read each other's memory.
  std::size_t core_cache_bytes = 1 << 19;
  std::size_t shared_cache_bytes = 1 << 24;  // One process's part of the last level.
};

struct Node : NodeFacts {
  // For results, given all the bytes that a member reads and writes.
  Copier OutputCopier(std::size_t working_bytes) const {
    const bool fits = working_bytes <= std::min(shared_cache_bytes, tuning.most_bytes_cached);
    const Use use = tuning.streaming_stores;
    return use == Use::kOff || (use == Use::kAuto && fits) ? Copy : CopyStreaming;
  }
  // Where the kernel or MPI brings the other blocks, and fills the cache with them.
  Copier OwnBlockCopier(std::size_t block_bytes, std::size_t working_bytes) const {
    return OutputCopier(block_bytes >= tuning.least_own_bytes_streamed ? SIZE_MAX : working_bytes);
  }

  NodeTuning tuning;
  Arena arena;
  Buffers buffers{};
};

}  // namespace jaxmpi
