// Names the cause when JAX loses its coordinator, or a process's heartbeat.
//
// JAX then logs what its connection has seen, and aborts every rank that is still healthy, which
// would be reported as their crash. Its callback for this cannot be used from Python, so the cause
// is taken from the lines that it logs.
#pragma once

#include <cstddef>
#include <cstdio>

namespace jaxmpi::attach {

// What takes the place of fwrite in jaxlib.
std::size_t WriteLog(const void* data, std::size_t size, std::size_t count, std::FILE* file);

}  // namespace jaxmpi::attach
