// Pairing decides which runs of different ranks belong together. docs/pairing.md has the rule.
//
// This header is all of it that other folders may use, besides python/hooks.h. Behind it:
//
//   catalogue, launches       the programs of this process, and their latest launches
//   stack, origins, history   which line has launched a run, and where its arrays come from
//   rounds                    how the members of a group ask each other what they are about to run
//   run_check                 the rule, for two runs whose digests differ
//   program_check             whether the collectives of two versions of a program pair up
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "xla_overlay/base/program.h"
#include "xla_overlay/base/wait.h"

namespace jaxmpi {

class Catalogue;
class Launches;
class Rounds;
struct Routes;  // ffi/routes.h has them. Here they are only kept.

// A compiled program whose collectives are our calls.
struct Executable {
  const Program* program = nullptr;
  std::uint64_t key = 0;  // What its first call passes. Zero if it has no collectives.
  // JAX numbers runs by the executable's fingerprint and devices, of which this is a digest. A
  // copy from the compilation cache has the key of the original, but often another fingerprint.
  std::uint64_t numbering = 0;
  std::shared_ptr<const Routes> routes;
};

// Who has launched a run, and when.
struct LaunchOrder {
  int thread = 0;  // The kernel's id.
  std::uint64_t time = 0;
  int local_devices = 0;
};

LaunchOrder OrderOf(const Launch& launch);
// The script's line, such as "job.py:5 from job.py:12". It is empty if that is not known.
std::string CallerOf(const Launch& launch);

// The programs of one process, and their runs. Nothing that is added is ever freed. Thread-safe.
class Runs {
 public:
  Runs();
  ~Runs();
  Runs(const Runs&) = delete;
  Runs& operator=(const Runs&) = delete;

  // Each gives the one that it has already, if that is alike.
  const Program& Add(const Program& program);
  const Executable& Add(const Executable& executable);

  // The first call of a rewritten program finds its run with this, once on each local device.
  struct Begun {
    const Executable* executable;
    Run run;
  };
  Begun Begin(std::uint64_t key, std::uint32_t run_id);

  // For a program that is not rewritten, the thread that launches it gets an id for XLA to carry,
  // and each collective finds the run by that id. kNoLaunch belongs to no run.
  static constexpr std::int32_t kNoLaunch = 1;
  std::int32_t Start(const Program& program);
  Run Find(std::int32_t id) const;

  // These two let the deadlock detector see whether a thread may yet bring a missing run.
  std::map<int, LaunchOrder> LastLaunchOfEachThread() const;
  bool IsOnItsWay(const LaunchOrder& launch) const;

 private:
  friend Launches& LaunchesOf(Runs& runs);

  const std::unique_ptr<Catalogue> catalogue_;
  const std::unique_ptr<Launches> launches_;
};

// What the members of one group have agreed on for a run.
struct Pairing {
  MatchKey match_key = kNoRun;
  Differences differences;
};

// Pairs each run of one member with one run of every other member of its group. Thread-safe.
class Pairer {
 public:
  enum class Rule : std::uint8_t {
    kChecked,  // That of run_check.h.
    kOrder,    // The first run that waits on each member, whatever it is.
    kLocal,    // All members are in this process, so they share each launch.
  };
  explicit Pairer(Rule rule);
  ~Pairer();
  Pairer(const Pairer&) = delete;
  Pairer& operator=(const Pairer&) = delete;

  // None if the run is new to the group.
  std::optional<Pairing> Find(const Run& run) const;

  // Waits until the other members have a run that fits. `activity` is that of the run's first call.
  // If that call is a small sum, pass it as `piggyback`: the outcome then says whether it has been
  // made on the way. `perform` makes the collectives by which the members ask each other.
  using Perform = std::function<void(const Call&, MatchKey)>;
  struct Outcome {
    Pairing pairing;
    bool has_piggybacked = false;
  };
  Outcome Pair(Activity& activity, const Call* piggyback, Seconds polling, const Perform& perform);

 private:
  const Rule rule_;
  const std::unique_ptr<Rounds> rounds_;
};

}  // namespace jaxmpi
