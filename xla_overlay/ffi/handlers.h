// What XLA runs for the calls that python/jaxmpi/_jax/compiler/hlo_rewrites/calls.py puts into a
// program.
//
// Contract: the last operand and the last result of each call are one buffer, the run's token. So
// XLA makes the calls of a run one at a time, in the order of the program, on any of its threads.
// Stored executables hold the names, attributes and the token's size, so those never change.
#pragma once

#include <map>
#include <string>

#include "xla_overlay/ffi/c_api.h"
#include "xla_overlay/ffi/routes.h"

namespace jaxmpi::ffi {

// The job must outlive the process.
void Serve(Job& job);
Runs& ServedRuns();  // After that.

// Before any program that calls it is loaded. linalg/functions.h, linalg/scalapack.h and lapack.h
// explain the arguments.
void UseScalapack(const std::map<std::string, std::uintptr_t>& functions, mpi::Handle comm,
                  const std::map<std::string, c::Handler>& lapack_handlers);

std::map<std::string, c::Handler> Handlers();

std::size_t ArraysOverlapped();  // That this process has sent while it was computing.

}  // namespace jaxmpi::ffi
