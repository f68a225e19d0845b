// What takes the place of XLA's MPI methods in their virtual tables, and of its allocator.
#pragma once

#include "xla_overlay/attach/xla_abi.h"

namespace jaxmpi::attach {

struct Originals {
  xla::CliqueDevices clique_devices = nullptr;
  xla::CreateCommunicators create_communicators = nullptr;
  xla::AllReduce all_reduce = nullptr;
};

void SetOriginals(const Originals& found);

// The wrapper for one of the methods from kCreateCommunicators on.
void* WrapperFor(xla::SymbolIndex method);

// posix_memalign, asking for huge pages. XLA allocates afresh for each run of a program, and
// faulting in small pages costs several times as much as filling them.
int Allocate(void** memory, std::size_t alignment, std::size_t bytes);

}  // namespace jaxmpi::attach
