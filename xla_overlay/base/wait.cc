#include "xla_overlay/base/wait.h"

#include <set>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

// In units of `long_wait_seconds`. What a rank sent before it left may still be on its way.
constexpr double kRecallAfterLeaving = 1;
constexpr double kFailAfterLeaving = 3;

std::set<int> RanksOf(const Activity& activity, const std::vector<int>& members) {
  std::set<int> ranks;
  for (const int member : members) ranks.insert(activity.ProcessOf(member).rank);
  return ranks;
}

}  // namespace

Wait::~Wait() {
  if (serial_) activity_.monitor.RemoveLongWait(*serial_);
  if (is_asleep_) activity_.monitor.WakeUp(*this);
}

bool Wait::Wins(Ballot& ballot) {
  if (!ballot.is_won.has_value()) activity_.monitor.Vote(ballot);
  return ballot.is_won.value_or(false);
}

void Wait::ReviewLeaver(int member) {
  if (!noticed_leaving_) noticed_leaving_ = elapsed();
  const double gone = (elapsed() - *noticed_leaving_).count() / activity_.limits.long_wait_seconds;
  if (gone < kRecallAfterLeaving) return;
  const std::string problem =
      Join("rank ", activity_.ProcessOf(member).rank,
           " has finished its script, but is awaited in ", activity_.Describe());
  if (activity_.monitor.ScriptHandlesInterrupt(elapsed())) {
    if (std::exchange(offered_interrupt_, true)) return;
    return PrintLine(Join("jaxmpi: ", problem, "; Ctrl-C again ends the job"));
  }
  if (!std::exchange(recalled_, true)) activity_.monitor.Recall(activity_.layout.ProcessOf(member));
  if (gone > kFailAfterLeaving)
    throw Deadlock(problem +
                   ". Every rank of a mesh must run the same computations; look for one under `if "
                   "jax.process_index() == 0`");
}

Finding Wait::Diagnose(int awaited) {
  if (reason_ != For::kArrival || elapsed().count() < activity_.limits.long_wait_seconds) return {};
  if (!serial_) serial_ = activity_.monitor.AddLongWait(activity_, awaited);
  return activity_.monitor.Diagnose(*serial_);
}

std::string Wait::Report(int awaited, const Absent& absent) const {
  std::string who = "waiting for " + ListRanks(RanksOf(activity_, {awaited}));
  const std::vector<int> missing = absent ? absent() : std::vector<int>();
  if (!missing.empty()) who = "not arrived: " + ListRanks(RanksOf(activity_, missing));
  if (awaited == activity_.layout.me) who = "another program comes first";
  return Join("waited ", static_cast<long>(elapsed().count() * 10) / 10.0, " s in ",
              activity_.Describe(), " among ", activity_.layout.size(), " devices; ", who);
}

void Wait::Review(int awaited, const Absent& absent) {
  const WaitLimits& limits = activity_.limits;
  WaitMonitor& monitor = activity_.monitor;
  if (!std::exchange(is_asleep_, true)) monitor.FallAsleep(*this);
  if (activity_.layout.node_count() > 1) monitor.MoveMessages();

  const Seconds waited = elapsed();
  if (waited.count() > limits.long_wait_seconds &&
      monitor.HasLeft(activity_.layout.ProcessOf(awaited))) {
    ReviewLeaver(awaited);
  }
  const Finding finding = Diagnose(awaited);
  if (finding.hopeless && !monitor.ScriptHandlesInterrupt(waited)) throw Deadlock(finding.text);
  const std::string cause = finding.text.empty() ? "" : ". It seems that " + finding.text;
  if (const Seconds over = waited - Seconds(limits.timeout_seconds);
      limits.timeout_seconds > 0 && over.count() > 0) {
    if (!Wins(timeout_) && over < kTimeToEnd) return;
    const std::string report = Report(awaited, absent);
    Throw(report, "; that is past JAXMPI_TIMEOUT", cause, monitor.HangReport());
  }
  if (activity_.deadline_seconds > 0 && waited.count() > activity_.deadline_seconds) {
    Throw(Report(awaited, absent), cause);
  }
  if (reported_ || waited.count() < limits.report_seconds || !Wins(long_wait_)) return;
  reported_ = true;
  const std::string report = Report(awaited, absent);
  PrintLine(Join("jaxmpi: rank ", activity_.roster.rank(), " has ", report,
                 " (still waiting; JAXMPI_TIMEOUT sets a limit)", cause, monitor.HangReport()));
}

}  // namespace jaxmpi
