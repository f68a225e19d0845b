// Compares what the members have compiled for one run, where their digests of it differ.
//
// XLA orders a program's collectives as it likes. If a rank has compiled the program with another
// constant or one more print, two calls of the same size may have changed places, which no check
// of a single call can see.
#pragma once

#include "xla_overlay/pairing/poll.h"

namespace jaxmpi {

// Throws unless the calls pair up.
Differences ComparePrograms(const Program& program, const Poll& poll);

}  // namespace jaxmpi
