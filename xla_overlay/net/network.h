// What a process needs to reach those on other nodes.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/mpi/library.h"
#include "xla_overlay/net/post_office.h"

namespace jaxmpi {

// group/tuning.h gives the values, and the reason for each.
struct NetworkTuning {
  std::size_t most_bytes_gathered_whole, most_bytes_enclosed;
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
        post_office(library, comm, rank) {}

  mpi::Library& library;
  const mpi::Handle comm;
  // The first process of each node. All of them have it, or none.
  const std::optional<mpi::Handle> leaders_comm;
  const NetworkTuning tuning;
  PostOffice post_office;
  std::mutex leaders_comm_turn;
  std::atomic<std::size_t> device_count{0};  // Of the whole job, once it is known.
};

}  // namespace jaxmpi
