// Takes the place of XLA's collectives, which it calls thunks. Only they know their place in the
// program, and which arrays belong to one all-reduce.
#pragma once

#include <array>
#include <string_view>

#include "xla_overlay/attach/xla_abi.h"

namespace jaxmpi::attach {

struct ThunkOriginals {
  xla::Release release;
  std::array<xla::RunThunk, xla::kCollectives> collectives{};
};

void SetThunkOriginals(const ThunkOriginals& found);
void* CollectiveWrapper(int kind);

// XLA's name for the collective that this thread is in.
std::string_view RunningCollective();

}  // namespace jaxmpi::attach
