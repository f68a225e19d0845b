// Watches the script's calls of compiled functions: from which line each comes, and which arrays it
// takes and gives. It is native because JAX makes a call in a few microseconds. It relies on how
// jaxlib's PjitFunction is called, and on its attributes `_fun` and `_cache_miss`.
//
// python/jaxmpi/_jax/pairing installs these hooks.
#pragma once

#include <pybind11/pybind11.h>

#include "xla_overlay/pairing/pairing.h"

namespace jaxmpi {

void BindPairing(pybind11::module_& module);

// Call it before any hook is installed. `runs` must outlive the process. `on_call` is called at the
// start of each call that the hooks see.
void ReportCallsTo(Runs& runs, void (*on_call)());

}  // namespace jaxmpi
