// What a process needs to reach those on other nodes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/mpi/library.h"
#include "xla_overlay/net/tags.h"

namespace jaxmpi {

enum class NetworkAllReduce : std::uint8_t { kAuto, kGather, kDoubling, kHalving, kLibrary };
enum class NetworkAllToAll : std::uint8_t { kAuto, kPairwise, kPacked, kBruck, kLibrary };

// group/tuning.cc gives the values, and the meaning of each.
struct NetworkTuning {
  bool MayUseLibrary(std::size_t nodes) const {
    return all_reduce == NetworkAllReduce::kLibrary || all_to_all == NetworkAllToAll::kLibrary ||
           all_gather_in_library || reduce_scatter_in_library ||
           (library_all_reduce && nodes >= least_nodes_for_library);
  }
  int SendersFor(std::size_t bytes) const {
    return static_cast<int>(
        std::clamp<std::size_t>(bytes / least_bytes_for_sender, 1, most_senders));
  }

  NetworkAllReduce all_reduce;
  NetworkAllToAll all_to_all;
  bool library_all_reduce, all_gather_in_library, reduce_scatter_in_library;
  std::size_t most_messages_ahead, most_bytes_ahead;
  std::size_t most_bytes_gathered, most_bytes_doubled, most_bytes_doubled_by_two,
      most_bytes_in_library;
  std::size_t most_bytes_packed, most_bytes_for_bruck, most_bytes_enclosed, head_bytes;
  std::size_t least_nodes_for_library, least_nodes_for_bruck, most_nodes_in_one_step;
  std::size_t window, chunk_bytes, chunks_in_flight, most_senders, least_bytes_for_sender;
  double slowest_bytes_per_second;
  Patience patience;
};

struct Network {
  Network(mpi::Library& library, mpi::Handle comm, std::optional<mpi::Handle> leaders_comm,
          int rank, const NetworkTuning& tuning)
      : library(library),
        comm(comm),
        leaders_comm(leaders_comm),
        tuning(tuning),
        control(library, comm, rank),
        tags(control, library.MaxTag()) {}

  mpi::Library& library;
  const mpi::Handle comm;
  // The first process of each node. All of them have it, or none.
  const std::optional<mpi::Handle> leaders_comm;
  const NetworkTuning tuning;
  MpiControl control;
  Tags tags;
  std::mutex leaders_comm_turn;
  std::atomic<std::size_t> device_count{0};  // Of the whole job, once it is known.
};

}  // namespace jaxmpi
