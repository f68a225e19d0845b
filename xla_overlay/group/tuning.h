// Every threshold that picks an algorithm or a way to wait. The transports are handed theirs.
#pragma once

#include <cstddef>

#include "xla_overlay/net/network.h"
#include "xla_overlay/shm/node.h"

namespace jaxmpi::tuning {

constexpr NodeTuning OnNode() {
  NodeTuning node{};
  node.least_slice_bytes = 4096;
  node.largest_chunk_bytes = 1 << 20;
  // Up to this much read from all peers together, saving a step matters more than the bytes.
  node.most_bytes_reduced_whole = 1 << 15;
  // Below these, a second flag and a system call cost more than a second copy.
  node.least_direct_bytes_in_process = 1 << 13;
  node.least_direct_bytes_between_processes = 1 << 15;
  node.patience.spins = 128;                // A few microseconds.
  node.patience.polling = Seconds(500e-6);  // Several times the cost of sleeping and being woken.
  node.patience.longest_sleep = Seconds(0.1);
  return node;
}

constexpr NetworkTuning BetweenNodes() {
  NetworkTuning network{};
  // Up to this size for all nodes together, half the steps matter more than the extra bytes.
  network.most_bytes_gathered_whole = 1 << 15;
  // Up to this size, two copies cost less than a message of its own for the envelope.
  network.most_bytes_enclosed = 1 << 13;
  // Many transports move data only while they are polled, so a transfer is polled for this long.
  network.slowest_bytes_per_second = 1e8;
  network.patience.spins = 32;
  network.patience.polling = Seconds(2e-3);
  network.patience.longest_sleep = Seconds(0.01);
  return network;
}

// The same on every node, whatever its caches, as the leaders' messages must match.
inline constexpr std::size_t kChunkBytesBetweenNodes = 1 << 20;
inline constexpr std::size_t kMostNodesInOneStep = 4;
// Between two nodes one direct exchange is as good as anything that a library can do.
inline constexpr std::size_t kLeastNodesForLibrary = 3;

// What XLA gets on top of its own threads, once several threads of the script give it work. A
// program that waits may hold two.
inline constexpr int kExtraThreadsForRuns = 32;

// XLA's buffers get huge pages from the size at which one is sure to fit, as NumPy's do.
inline constexpr std::size_t kLargeBufferBytes = std::size_t{4} << 20;
inline constexpr std::size_t kMostSpareBytes = std::size_t{256} << 20;

}  // namespace jaxmpi::tuning
