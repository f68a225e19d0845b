// Follows a program from the thread that launches it to the thread that makes its collectives.
//
// XLA carries a launch id from one to the other. JAX's own id differs between ranks that have
// compiled a program differently, or loaded it from the cache, so ours takes its place.
#pragma once

#include <cstdint>
#include <functional>

#include "xla_overlay/attach/xla_abi.h"
#include "xla_overlay/base/program.h"

namespace jaxmpi::attach {

void SetLaunchOriginals(xla::Execute execute, xla::CodeSize code_size);
void* LaunchWrapperFor(xla::SymbolIndex method);

// While it lives, launches of an executable count as runs of the program. Without a program they
// get an id that belongs to no run, as JAX's own might.
class Registration {
 public:
  // Python cannot give the executable's address, but `ask_code_size` makes jaxlib show it.
  Registration(const Program* program, const std::function<void()>& ask_code_size);
  ~Registration();
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  const Program* program() const { return program_; }

 private:
  const Program* const program_;
  const void* executable_;
};

}  // namespace jaxmpi::attach
