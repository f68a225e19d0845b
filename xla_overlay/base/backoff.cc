#include "xla_overlay/base/backoff.h"

#include <sched.h>

#include <algorithm>
#include <thread>

namespace jaxmpi {

Seconds Backoff::Next(Seconds longest) {
  const Seconds waited = elapsed();
  if (waited < polling_) {
    if (shares_core_with_computing != nullptr && *shares_core_with_computing) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    } else {
      sched_yield();
    }
    return Seconds::zero();
  }
  return std::min(waited / 16, longest);  // Oversleeping then adds a sixteenth at most.
}

}  // namespace jaxmpi
