// What Python needs to load and launch programs whose collectives are our calls.
#pragma once

#include <pybind11/pybind11.h>

namespace jaxmpi {

void BindExecutables(pybind11::module_& module);

}  // namespace jaxmpi
