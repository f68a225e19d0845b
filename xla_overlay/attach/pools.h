// Gives XLA more threads once several of the script's threads give it work.
//
// XLA has one pool that runs programs and one that computes for them, and a rank's share of the
// cores may be one thread in each. A collective waits on whichever of them reached it, so the
// program that a peer needs first might never get a thread.
#pragma once

#include "xla_overlay/attach/xla_abi.h"

namespace jaxmpi::attach {

struct PoolOriginals {
  xla::Schedule schedule = nullptr;
  xla::MakePool make_pool = nullptr;
  xla::DefaultEnv default_env = nullptr;
  xla::AsEigenPool as_eigen_pool = nullptr;
  xla::Release release;
};

void SetPoolOriginals(const PoolOriginals& found);
void* PoolWrapper();

// Call on any thread that gives XLA work: a launch, a copy or a compilation.
void NoteCaller();
// `threads` is the size of XLA's pools. `is_in_script` says whether its caller is a Python thread.
void AllowLargerPool(int threads, int extra, bool (*is_in_script)());
bool UsesLargerPool();

}  // namespace jaxmpi::attach
