// What takes the place of posix_memalign and free in jaxlib.
//
// XLA allocates afresh for each run of a program, and the kernel's faults and zeroing then cost
// more than a collective's own writes. So large blocks get huge pages, and some that were freed are
// kept for the next run. All remain blocks of the C library, which anybody may free there.
#pragma once

#include <cstddef>

#include "xla_overlay/group/tuning.h"

namespace jaxmpi::attach {

// Before the first of the calls below. Until then they do nothing but call the C library.
void TuneAllocator(const Tuning& tuning, std::size_t ranks_on_node);

int Allocate(void** memory, std::size_t alignment, std::size_t bytes);
void Free(void* memory);

std::size_t SpareBytes();

}  // namespace jaxmpi::attach
