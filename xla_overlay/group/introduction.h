// Before a program's first call in a group, the members compare what each has compiled.
//
// XLA orders a program's collectives as it likes. If a rank has compiled the program with another
// constant or one more print, two calls of the same size may have changed places, which no check
// of a single call can see.
#pragma once

#include <functional>

#include "xla_overlay/base/wait.h"

namespace jaxmpi {

// How the members' programs differ, although their calls pair up.
struct Differences {
  bool narrowed = false;   // Which arrays travel as bfloat16.
  bool combined = false;   // Which arrays XLA has put into one all-reduce.
  bool scattered = false;  // Of which all-reduces a member reads only its own block.
  bool early = false;      // Which arrays are sent early, and in which order.
};

// Throws unless the calls pair up.
Differences Introduce(const Activity& activity, const std::function<void(const Call&)>& perform);

}  // namespace jaxmpi
