// One long wait as other ranks hear of it, and the words for what such waits show.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "xla_overlay/base/wait.h"

namespace jaxmpi {

// It travels as its bytes.
struct Blocked {
  static Blocked In(const Activity& activity, int awaited_member, std::uint64_t serial);

  struct Run {
    std::uint64_t code = 0, function = 0;
  };

  std::pair<int, std::uint64_t> id() const { return {device.process, serial}; }
  // It may also be another run of that program.
  bool IsIn(const Run& other) const {
    return run.code == other.code || run.function == other.function;
  }

  std::uint64_t serial = 0;
  int rank = 0;
  Device device, awaited;
  Run run;
  bool has_way_out = false, is_paired = false, lacks_thread = false;
  Objection::Cause objection = Objection::Cause::kNone;
  int local_devices = 1;
  int rank_ahead = kNobody;  // It has made a call that this one has not.
  std::size_t unmet_allocation = 0;
  char doing[440] = "";
};

// Empty if the two are in the same run.
std::string Disagreement(const Blocked& waiting, const Blocked& awaited);
// `cause` is the first thing that was found wrong along the way, if any.
std::string ExplainTrail(const std::vector<Blocked>& waits, const std::string& cause,
                         bool is_deadlock);
std::string OutOfMemory(int rank, std::size_t bytes);

}  // namespace jaxmpi
