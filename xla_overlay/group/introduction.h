// Before a program's first call in a group, the members compare what each has compiled.
//
// XLA orders a program's collectives as it likes. If a rank has compiled the program with another
// constant or one more print, two calls of the same size may have changed places, which no check
// of a single call can see.
#pragma once

#include <functional>

#include "xla_overlay/base/wait.h"

namespace jaxmpi {

// Throws unless the members' calls pair up. True if they were narrowed to bfloat16 differently.
bool Introduce(const Activity& activity, const std::function<void(const Call&)>& perform);

}  // namespace jaxmpi
