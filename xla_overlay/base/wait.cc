#include "xla_overlay/base/wait.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr Seconds kAskAfter{1};
// What a rank sent before it left may still be on its way.
constexpr Seconds kRecallAfterLeaving{1};
constexpr Seconds kFailAfterLeaving{3};
constexpr std::size_t kRanksListed = 16;

std::string ListRanks(const Activity& activity, const std::vector<int>& members) {
  std::set<int> ranks;
  for (const int member : members) ranks.insert(activity.ProcessOf(member).rank);
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  std::size_t listed = 0;
  for (const int rank : ranks) {
    if (listed == kRanksListed) return Join(text, " and ", ranks.size() - listed, " more");
    text += Join(listed++ == 0 ? "" : ", ", rank);
  }
  return text;
}

}  // namespace

Seconds Backoff::Next(Seconds longest) {
  const Seconds waited = elapsed();
  if (waited < polling_) {
    sched_yield();
    return Seconds::zero();
  }
  return std::min(waited / 16, longest);  // Oversleeping then adds a sixteenth at most.
}

void Wait::ReviewLeaver(int member) {
  if (!noticed_leaving_) noticed_leaving_ = elapsed();
  const Seconds gone = elapsed() - *noticed_leaving_;
  if (gone < kRecallAfterLeaving) return;
  const std::string problem =
      Join("rank ", activity_.ProcessOf(member).rank,
           " has finished its script, but is awaited in ", Describe(activity_.signature));
  if (activity_.attendance.ScriptHandlesInterrupt(elapsed())) {
    if (std::exchange(offered_interrupt_, true)) return;
    return PrintLine(Join("jaxmpi: ", problem, "; Ctrl-C again ends the job"));
  }
  if (!std::exchange(recalled_, true))
    activity_.attendance.Recall(activity_.layout.process[member]);
  if (gone > kFailAfterLeaving)
    Throw(problem, "; every rank of a mesh must run the same computations");
}

std::string Wait::Report(const std::vector<int>& awaited, const std::vector<int>& absent) const {
  std::string who = "every rank on this node has arrived";
  if (!absent.empty()) {
    who = "not arrived: " + ListRanks(activity_, absent);
  } else if (!awaited.empty()) {
    who = "waiting for " + ListRanks(activity_, awaited);
  }
  return Join("waited ", static_cast<long>(elapsed().count() * 10) / 10.0, " s in ",
              Describe(activity_.signature), " among ", activity_.layout.size(), " devices; ", who);
}

void Wait::Review(const std::vector<int>& awaited, const std::vector<int>& absent) {
  const WaitLimits& limits = activity_.limits;
  if (activity_.layout.node_count() > 1) activity_.attendance.MoveMessages();

  const Seconds waited = elapsed();
  if (waited > kAskAfter) {
    const auto leaver = std::find_if(awaited.begin(), awaited.end(), [&](int member) {
      return activity_.attendance.HasLeft(activity_.layout.process[member]);
    });
    if (leaver != awaited.end()) ReviewLeaver(*leaver);
  }
  if (limits.timeout_seconds > 0 && waited.count() > limits.timeout_seconds) {
    Throw(Report(awaited, absent), "; that is past JAXMPI_TIMEOUT");
  }
  if (activity_.deadline_seconds > 0 && waited.count() > activity_.deadline_seconds) {
    Throw(Report(awaited, absent));
  }
  if (!reported_ && waited.count() > limits.report_seconds) {
    reported_ = true;
    PrintLine(Join("jaxmpi: rank ", activity_.roster.rank(), " has ", Report(awaited, absent),
                   " (still waiting; JAXMPI_TIMEOUT sets a limit)"));
  }
}

void PrintLine(const std::string& text) {
  const std::string line = text + '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace jaxmpi
