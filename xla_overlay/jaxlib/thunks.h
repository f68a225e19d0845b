// Takes the place of XLA's collectives and of its matrix products. XLA calls an operation a thunk.
//
// The first time, XLA's own all-reduce runs, and hands the provider each array. That code finds the
// group anew at every call, which takes longer than a small all-reduce. So later calls repeat the
// first with new addresses. They can then also start early, with the arrays that are there.
#pragma once

#include <array>
#include <string_view>

#include "xla_overlay/jaxlib/xla_abi.h"

namespace jaxmpi::attach {

struct ThunkOriginals {
  xla::Release release;
  xla::RunThunk all_reduce = nullptr;
  std::array<xla::RunThunk, xla::kOtherCollectives> collectives{};
  // Any of these may be null.
  xla::BuffersOfThunk buffers = nullptr;
  xla::ReleaseEvent release_event = nullptr;
  std::array<xla::RunThunk, xla::kKindsOfProduct> products{};
};

void SetThunkOriginals(const ThunkOriginals& found);
void* AllReduceWrapper();
void* CollectiveWrapper(int kind);
void* ProductWrapper(int kind);

// XLA's name for the collective that this thread is in.
std::string_view RunningCollective();

// Only for a release whose layouts have been tested.
void AllowRepeats();

std::size_t ArraysSentEarly();

// Call before a new executable runs: its thunks may lie where others did.
void ForgetThunks();

}  // namespace jaxmpi::attach
