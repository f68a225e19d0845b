// Names the silent side when JAX's heartbeat fails.
//
// JAX then aborts every rank that is still healthy, which would be reported as their crash. Its
// callback for this cannot be used from Python, so the cause is taken from the line that it logs.
#pragma once

#include <cstddef>
#include <cstdio>

namespace jaxmpi::attach {

// What takes the place of fwrite in jaxlib.
std::size_t WriteLog(const void* data, std::size_t size, std::size_t count, std::FILE* file);

}  // namespace jaxmpi::attach
