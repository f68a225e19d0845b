#include "xla_overlay/process/blocked.h"

#include <algorithm>
#include <string_view>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr const char* kExtraCall =
    "Probably one of them runs a computation that the other does not, as under `if "
    "jax.process_index() == 0`, or runs them in another order. Run each on every rank of its mesh, "
    "and only print on one";

std::string Doing(const Blocked& blocked) {
  const std::string program = *blocked.program != 0 ? blocked.program : "an unknown program";
  return Join("rank ", blocked.rank, " waits in ", Describe(blocked.call), " in ", program);
}

// A name reads "`function` (place, on types)".
std::string_view Before(std::string_view name, std::string_view mark) {
  return name.substr(0, name.find(mark));
}

std::string LikelyCause(const Blocked& one, const Blocked& other) {
  if (one.ticket.digest == other.ticket.digest || one.ticket.alias == other.ticket.alias) {
    return Join("These are runs ", one.ticket.run, " and ", other.ticket.run,
                " of one program. Probably one rank has skipped or repeated a run, or a run has "
                "failed there");
  }
  if (std::string_view(one.program) == other.program) {
    return Join(
        "These are two versions of one function, compiled with other constants or by other "
        "threads. ",
        kExtraCall, ". Pass what depends on the rank as an argument");
  }
  if (Before(one.program, ", on ") == Before(other.program, ", on ")) {
    return Join(
        "If their arguments should be alike, pad uneven batches and use one type. "
        "Otherwise: ",
        kExtraCall);
  }
  return kExtraCall;
}

}  // namespace

Blocked Blocked::In(const Activity& activity, int awaited_member, std::uint64_t serial) {
  const Layout& layout = activity.layout;
  Blocked blocked;
  blocked.serial = serial;
  blocked.rank = activity.roster.rank();
  blocked.device = layout.devices[layout.me];
  blocked.awaited = layout.devices[awaited_member];
  blocked.ticket = {activity.run.ticket.digest, activity.run.ticket.alias, activity.asked_in_run};
  blocked.unmet_allocation = jaxmpi::unmet_allocation;
  blocked.call = activity.asked;
  if (const Program* program = activity.run.program) {
    program->facts.name.copy(blocked.program, sizeof blocked.program - 1);
    blocked.local_devices = program->facts.local_devices;
    if (activity.missed.member != kNobody) {
      blocked.missed_rank = activity.ProcessOf(activity.missed.member).rank;
      program->catalogue.NameOf(activity.missed.ticket).copy(blocked.missed, sizeof missed - 1);
    }
  }
  return blocked;
}

std::string Disagreement(const Blocked& waiting, const Blocked& awaited) {
  if (awaited.missed_rank != kNobody) {
    return Join("ranks disagree, and are out of step: ", Doing(awaited), ", but rank ",
                awaited.missed_rank, " has first run ", awaited.missed, ". ", kExtraCall);
  }
  if (waiting.IsIn(awaited.ticket)) return "";
  const auto [one, other] = std::minmax(
      waiting, awaited, [](const Blocked& a, const Blocked& b) { return a.rank < b.rank; });
  std::string text = Join("ranks disagree, and are out of step: ", Doing(one), ", but ",
                          Doing(other), ". ", LikelyCause(one, other));
  if (one.local_devices > 1) {
    text +=
        ". With several devices a rank, XLA runs one program at a time, so threads too must "
        "start them in one order";
  }
  return text;
}

std::string ExplainTrail(const std::vector<Blocked>& waits, const std::string& cause,
                         bool is_deadlock) {
  for (const Blocked& blocked : waits) {
    if (blocked.unmet_allocation == 0) continue;
    return OutOfMemory(blocked.rank, blocked.unmet_allocation);
  }
  if (!cause.empty() || !is_deadlock) return cause;
  return Join("ranks disagree, and wait for each other: ", Doing(waits.front()), ", and ",
              Doing(waits.back()),
              ". Look for a branch or a loop that depends on the rank, or for "
              "versions of the function that were compiled in another order");
}

std::string OutOfMemory(int rank, std::size_t bytes) {
  return Join("rank ", rank, " ran out of memory: XLA could not allocate ", bytes,
              " bytes there, and skipped a computation that other ranks await. Give the job more "
              "memory, or start fewer ranks on a node");
}

}  // namespace jaxmpi
