// MPICH 5 on UCX never completes a receive from any source if its message has already arrived from
// another node. ScaLAPACK's broadcasts use such receives, and would wait for ever.
#pragma once

#include <cstdint>

namespace jaxmpi::linalg {

// Gives a function to call in place of MPI_Recv. For a receive from any source, it first asks
// MPI_Probe who the sender is. It takes the addresses of those two, and two constants of the ABI.
void* ReceiveFromNamedSource(std::uintptr_t receive, std::uintptr_t probe, int any_source,
                             int source_in_status);

}  // namespace jaxmpi::linalg
