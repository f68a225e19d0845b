// Lets the threads of all processes into ScaLAPACK, which waits without limit and is not safe for
// threads.
#pragma once

#include <mutex>

#include "xla_overlay/group/member.h"

namespace jaxmpi::linalg {

// Returns once all members are here in the same run, and each holds its process's one turn.
std::unique_lock<std::mutex> TakeTurn(Member& member, const Run& run, std::uint32_t place);

}  // namespace jaxmpi::linalg
