// What takes the place of posix_memalign and free in jaxlib.
//
// XLA allocates afresh for each run of a program, and the kernel's faults and zeroing then cost
// more than a collective's own writes. So large blocks get huge pages, and some that were freed are
// kept for the next run. All remain blocks of the C library, which anybody may free there.
#pragma once

#include <cstddef>

namespace jaxmpi::attach {

int Allocate(void** memory, std::size_t alignment, std::size_t bytes);
void Free(void* memory);

std::size_t SpareBytes();

}  // namespace jaxmpi::attach
