#include "xla_overlay/attach/thunks.h"

#include <algorithm>

#include "xla_overlay/attach/packed_ragged.h"
#include "xla_overlay/attach/provider.h"

namespace jaxmpi::attach {
namespace {

ThunkOriginals thunk_originals;
thread_local const xla::Thunk* running_collective = nullptr;

template <int kind>
xla::Event RunCollective(xla::Thunk* self, const void* parameters) {
  running_collective = self;
  return thunk_originals.collectives[kind](self, parameters);
}

// XLA learns that the arrays are done only from what this returns.
xla::Event RunAllReduce(xla::Thunk* self, const void* parameters) {
  static thread_local provider::AllReduce call;
  call.arrays.clear();
  provider::CollectInto(&call);
  void* const outcome = RunCollective<0>(self, parameters).value;
  provider::CollectInto(nullptr);
  provider::Served()->OrEnd([] {
    if (std::none_of(call.arrays.begin(), call.arrays.end(), IsPackedRagged)) {
      if (!call.arrays.empty()) call.member->PerformTogether(call.arrays, call.run);
      return;
    }
    for (const Call& array : call.arrays) {
      IsPackedRagged(array) ? PerformPackedRagged(array, *call.member, call.run)
                            : call.member->Perform(array, call.run);
    }
  });
  return xla::Event(outcome);
}

}  // namespace

void SetThunkOriginals(const ThunkOriginals& found) { thunk_originals = found; }

void* CollectiveWrapper(int kind) {
  constexpr xla::RunThunk kWrappers[xla::kCollectives] = {
      RunAllReduce, RunCollective<1>, RunCollective<2>, RunCollective<3>, RunCollective<4>};
  return reinterpret_cast<void*>(kWrappers[kind]);
}

std::string_view RunningCollective() {
  return running_collective != nullptr ? running_collective->name.View(thunk_originals.release)
                                       : "";
}

}  // namespace jaxmpi::attach
