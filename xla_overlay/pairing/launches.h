// Follows a run from the thread that launches it to the handler of its first call. Thread-safe.
//
// XLA carries a run id from one to the other. Where JAX launches from Python, we choose that id.
// Its C++ dispatch, the fast path, numbers the runs of each executable itself, and shows which
// executable it has launched only afterwards. So one thread at a time may be in it, and a run with
// an id that nobody has announced is that thread's.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "xla_overlay/pairing/catalogue.h"

namespace jaxmpi {

class Launches {
 public:
  explicit Launches(Catalogue& catalogue) : catalogue_(catalogue) {}

  // The same executable for the same program, key and numbering. None is ever freed.
  const Executable& Add(const Executable& executable);
  // Of those that have one key, only the first: a handler could not tell them apart. Likewise of
  // those that JAX numbers together, as each would take the ids that we expect for the other.
  bool MayTakeFastPath(const Executable& executable);

  // Before a launch from Python. Returns the run id that it must have.
  std::int32_t Announce(const Executable& executable, Invocation& call);

  // Around a call that may take the fast path. Unless `Enter` succeeds, the call must not take it
  // with collectives. A thread's calls may be nested.
  struct Entered {
    Invocation* outer;
  };
  std::optional<Entered> Enter(Invocation& call);
  void NoteLaunched(const Executable& executable, Invocation& call);
  void Leave(Entered entered, bool has_failed);

  // Once on each local device.
  Runs::Begun Begin(std::uint64_t key, std::uint32_t run_id);

 private:
  struct Expected {
    std::optional<std::uint32_t> run_id;
    const Executable* executable;
    std::int32_t launch;
    int devices_left;
  };
  struct OfKey {
    std::list<Executable> executables;
    std::vector<Expected> expected;  // The oldest first.
    // JAX's next id, unless a call has failed since: that may or may not have taken one.
    std::optional<std::uint32_t> next_id;
    std::uint64_t failures_before = 0;
    std::uint32_t announced = 0;
  };

  Expected& Expect(OfKey& known, const Executable& executable, Invocation& call);
  std::vector<Expected>::iterator Identify(OfKey& known, std::uint32_t run_id);
  void ForgetUnnumberedBefore(const Launch& later);

  Catalogue& catalogue_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, OfKey> by_key_;
  std::unordered_map<std::uint64_t, const Executable*> first_by_numbering_;
  std::map<const Program*, Executable> without_collectives_;
  Invocation* in_fast_path_ = nullptr;
  int thread_in_fast_path_ = 0;
  std::uint64_t failures_ = 0;
  // It expects a run whose id is not known. XLA drops a run whose arguments have failed, and the
  // next would be taken for it. So until it has begun, nobody enters.
  OfKey* has_unnumbered_ = nullptr;
};

Launches& LaunchesOf(Runs& runs);

}  // namespace jaxmpi
