// What a process knows of its node. All processes of a node must have the same values, as they
// choose the algorithms.
#pragma once

#include <cstddef>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/kernels/copy.h"
#include "xla_overlay/shm/arena.h"

namespace jaxmpi {

// group/tuning.h gives the values, and the reason for each.
struct NodeTuning {
  std::size_t least_slice_bytes, largest_chunk_bytes, most_bytes_reduced_whole;
  std::size_t least_direct_bytes_in_process, least_direct_bytes_between_processes;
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
    return working_bytes > shared_cache_bytes ? CopyStreaming : Copy;
  }

  NodeTuning tuning;
  Arena arena;
};

}  // namespace jaxmpi
