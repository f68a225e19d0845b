#pragma once

#include <pybind11/pybind11.h>

namespace jaxmpi {

void BindMonitor(pybind11::module_& module);

}  // namespace jaxmpi
