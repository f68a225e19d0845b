// Takes the place of XLA's all-reduce operation, which it calls a thunk.
//
// The first time, XLA's own code runs, and hands the provider each array. That code finds the
// group anew at every call, which takes longer than a small all-reduce. So later calls repeat the
// first with new addresses. A large one may then go on while XLA computes.
#pragma once

#include "xla_overlay/jaxlib/xla_abi.h"

namespace jaxmpi::attach {

struct ThunkOriginals {
  xla::RunThunk run = nullptr;
  // Any of these may be null.
  xla::BuffersOfThunk buffers = nullptr;
  xla::MakePending make_pending = nullptr;
  xla::Forward forward = nullptr;
  xla::ReleaseEvent release = nullptr;
};

void SetThunkOriginals(const ThunkOriginals& found);
void* ThunkWrapper();

// Only for a release whose layouts have been tested.
void AllowRepeats();

// Call before a new executable runs: its thunks may lie where others did.
void ForgetThunks();

}  // namespace jaxmpi::attach
