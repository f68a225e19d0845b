#include "xla_overlay/monitor/blocked.h"

#include <algorithm>

#include "xla_overlay/base/error.h"
#include "xla_overlay/pairing/pairing.h"

namespace jaxmpi {
namespace {

constexpr const char* kExtraCall =
    "Probably one of them runs a computation that the other does not, as under `if "
    "jax.process_index() == 0`, or runs them in another order. Run each on every rank of its mesh, "
    "and only print on one";

std::string Doing(const Blocked& blocked) {
  return Join("rank ", blocked.rank, " waits in ", blocked.doing);
}

std::string LackOfThread(const Blocked& blocked) {
  return Join("Rank ", blocked.rank,
              " has also launched a program for which XLA has no thread left. With this jaxlib, "
              "threads must start their programs in one order, or PJRT_NPROC must be twice their "
              "number");
}

std::string LikelyCause(const Blocked& one, const Blocked& other) {
  switch (std::max(one.objection, other.objection)) {
    case Objection::Cause::kArrays:
      return Join("These are different arrays. ", kExtraCall,
                  ". Go through arrays in the same order on all ranks; a `set` has no fixed order");
    case Objection::Cause::kVersions:
      return Join(
          "These are two versions of one function, compiled with other constants or static "
          "arguments. ",
          kExtraCall, ". If all ranks do make this call, make it from one line");
    case Objection::Cause::kSkippedRun:
      return "The run before, from this line, had no collective on one of them. Probably it has "
             "failed there";
    case Objection::Cause::kLines:
      return Join("One of these calls comes before the other in the script. ", kExtraCall);
    case Objection::Cause::kNone: break;
  }
  if (one.is_paired != other.is_paired && one.IsIn(other.run)) {
    return "One of them has left a run that the other is still in. Look for a branch or a loop "
           "that depends on the rank";
  }
  return Join(kExtraCall,
              ". If their arguments should be alike, pad uneven batches and use one type");
}

}  // namespace

Blocked Blocked::In(const Activity& activity, int awaited_member, std::uint64_t serial) {
  const Layout& layout = activity.layout;
  Blocked blocked;
  blocked.serial = serial;
  blocked.rank = activity.roster.rank();
  blocked.device = layout.devices[layout.me];
  blocked.awaited = layout.devices[awaited_member];
  blocked.unmet_allocation = jaxmpi::unmet_allocation;
  blocked.is_paired = activity.match_key > kPairing;
  if (activity.ahead != kNobody) blocked.rank_ahead = activity.ProcessOf(activity.ahead).rank;
  std::string doing = activity.Describe();
  if (const Launch* launch = activity.run.launch) {
    blocked.run = {activity.run.program->code, activity.run.program->function};
    blocked.local_devices = activity.run.program->local_devices;
    if (const std::string caller = CallerOf(*launch); !caller.empty())
      doing += ", called at " + caller;
  }
  if (const Objection* objection = activity.objection) {
    blocked.objection = objection->cause;
    if (objection->cause == Objection::Cause::kArrays && !objection->array.empty())
      doing += ", with " + objection->array;
  }
  doing.copy(blocked.doing, sizeof blocked.doing - 1);
  return blocked;
}

std::string Disagreement(const Blocked& waiting, const Blocked& awaited) {
  if (awaited.rank_ahead != kNobody) {
    return Join("ranks disagree, and are out of step: ", Doing(awaited), ", but rank ",
                awaited.rank_ahead,
                " has first made a call that it has not. Look for a branch or a loop that depends "
                "on the rank");
  }
  const bool are_alike = waiting.IsIn(awaited.run) && waiting.is_paired == awaited.is_paired &&
                         std::max(waiting.objection, awaited.objection) == Objection::Cause::kNone;
  if (are_alike || waiting.device == awaited.device) return "";
  const auto [one, other] = std::minmax(
      waiting, awaited, [](const Blocked& a, const Blocked& b) { return a.rank < b.rank; });
  std::string text = Join("ranks disagree, and are out of step: ", Doing(one), ", but ",
                          Doing(other), ". ", LikelyCause(one, other));
  if (one.local_devices > 1) {
    text +=
        ". With several devices a rank, XLA runs one program at a time, so threads too must "
        "start them in one order";
  } else if (awaited.lacks_thread) {
    text += ". " + LackOfThread(awaited);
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
  const auto lacking =
      std::find_if(waits.begin(), waits.end(), [](const auto& each) { return each.lacks_thread; });
  return Join("ranks disagree, and wait for each other: ", Doing(waits.front()), ", and ",
              Doing(waits.back()), ". ",
              lacking != waits.end() ? LackOfThread(*lacking)
                                     : "Look for a branch or a loop that depends on the rank");
}

std::string OutOfMemory(int rank, std::size_t bytes) {
  return Join("rank ", rank, " ran out of memory: XLA could not allocate ", bytes,
              " bytes there, and skipped a computation that other ranks await. Give the job more "
              "memory, or start fewer ranks on a node");
}

}  // namespace jaxmpi
