// Watches the script's calls of compiled functions: from which line each comes, and which arrays it
// takes and gives. It is native because JAX makes a call in a few microseconds.
#pragma once

#include <pybind11/pybind11.h>

namespace jaxmpi {

void BindCalls(pybind11::module_& module);

}  // namespace jaxmpi
