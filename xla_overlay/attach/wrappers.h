// What takes the place of XLA's MPI methods in their virtual tables.
//
// XLA's own MPI calls say too little: they do not name a group's devices, and cannot express every
// type or a count of 2³¹.
#pragma once

#include "xla_overlay/attach/xla_abi.h"

namespace jaxmpi::attach {

struct Originals {
  xla::CliqueDevices clique_devices = nullptr;
  xla::CreateCommunicators create_communicators = nullptr;
  xla::AllReduce all_reduce = nullptr;
  xla::Release release;
};

void SetOriginals(const Originals& found);

// A device's id is its process times this, plus its index there.
void SetIdsPerProcess(std::int64_t count);

// The wrapper for one of the methods from kCreateCommunicators to kPermute.
void* WrapperFor(xla::SymbolIndex method);

}  // namespace jaxmpi::attach
