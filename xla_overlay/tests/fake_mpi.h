// An MPI within one process, for the simulator. Its functions have MPI's own names, so the real
// mpi::Library loads them. A communicator's handle is the rank that uses it.
#pragma once

#include <cstddef>
#include <memory>

#include "xla_overlay/mpi/library.h"

namespace jaxmpi::fake_mpi {

struct Counts {
  std::size_t messages = 0, bytes = 0;  // Sent, without the control messages of a first contact.
  std::size_t most_open_requests = 0;
};

// Forgets all messages and counts.
std::unique_ptr<mpi::Library> Start(std::size_t ranks);
Counts CountsOf(int rank);

}  // namespace jaxmpi::fake_mpi
