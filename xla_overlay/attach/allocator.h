// What takes the place of posix_memalign and free in jaxlib.
//
// XLA allocates afresh for each run of a program, and the kernel's faults and zeroing then cost
// more than a collective's own writes. So large blocks get huge pages, and some that were freed are
// kept for the next run. All remain blocks of the C library, which anybody may free there.
#pragma once

#include <cstddef>

namespace jaxmpi::attach {

// As in NumPy: one huge page is sure to fit.
inline constexpr std::size_t kLargeBytes = std::size_t{4} << 20;
inline constexpr std::size_t kMostSpareBytes = std::size_t{256} << 20;

int Allocate(void** memory, std::size_t alignment, std::size_t bytes);
void Free(void* memory);

std::size_t SpareBytes();

}  // namespace jaxmpi::attach
