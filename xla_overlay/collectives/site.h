// What all groups of one process have in common.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "xla_overlay/collectives/arena.h"
#include "xla_overlay/collectives/copy.h"
#include "xla_overlay/collectives/layout.h"
#include "xla_overlay/collectives/post_office.h"
#include "xla_overlay/mpi/library.h"

namespace jaxmpi {

struct Settings {
  std::vector<Process> processes;
  int process = 0;  // This one.
  int arena_file = -1;
  double timeout_seconds = 0;  // Zero for none.
  double report_seconds = 60;

  // These choose algorithms, so all processes of a node must have the same values.
  bool shared_memory = true;  // If not, each process is a node of its own.
  bool single_copy = false;   // The kernel lets the node's processes read each other's memory.
  std::size_t core_cache_bytes = 1 << 19;
  std::size_t shared_cache_bytes = 1 << 24;  // One process's part of the last level.

  std::shared_ptr<mpi::Library> library;  // May be null in a job of one node.
  mpi::Handle comm = 0;
  // The first process of each node. All of them have it, or none.
  std::optional<mpi::Handle> leaders_comm;
};

struct Site : Settings {
  explicit Site(const Settings& settings)
      : Settings(settings), arena(arena_file, processes.size()) {
    if (library) post_office.emplace(*library, comm, rank());
  }

  int rank() const { return processes[process].rank; }
  // For results, given all the bytes that a member reads and writes.
  Copier OutputCopier(std::size_t working_bytes) const {
    return working_bytes > shared_cache_bytes ? CopyStreaming : Copy;
  }

  Arena arena;
  std::optional<PostOffice> post_office;
  std::atomic<std::size_t> device_count{0};  // Of the whole job, once it is known.
};

// Has one writer and any readers, so it needs no locked instruction.
class Counter {
 public:
  void operator+=(std::uint64_t amount) {
    value_.store(value() + amount, std::memory_order_relaxed);
  }
  std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

struct Traffic {
  Counter calls;
  Counter bytes;  // Given to other devices, plus taken from them.
  Counter steps;  // Rounds of waiting for other devices.
};

}  // namespace jaxmpi
