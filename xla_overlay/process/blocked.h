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

  std::pair<int, std::uint64_t> id() const { return {device.process, serial}; }
  bool IsIn(const Ticket& run) const {
    return ticket.run == run.run && (ticket.digest == run.digest || ticket.alias == run.alias);
  }

  std::uint64_t serial = 0;
  int rank = 0;
  Device device, awaited;
  Ticket ticket;
  bool has_way_out = false;
  int local_devices = 1;
  std::size_t unmet_allocation = 0;
  Signature call;
  char program[160] = "";
  int missed_rank = kNobody;  // It has made a call of `missed` that this one has not.
  char missed[160] = "";
};

// Empty if the two are in the same run.
std::string Disagreement(const Blocked& waiting, const Blocked& awaited);
// `cause` is the first thing that was found wrong along the way, if any.
std::string ExplainTrail(const std::vector<Blocked>& waits, const std::string& cause,
                         bool is_deadlock);
std::string OutOfMemory(int rank, std::size_t bytes);

}  // namespace jaxmpi
