#include "xla_overlay/base/wait.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

// In units of `long_wait_seconds`. What a rank sent before it left may still be on its way.
constexpr double kRecallAfterLeaving = 1;
constexpr double kFailAfterLeaving = 3;
constexpr std::size_t kRanksListed = 16;

std::set<int> RanksOf(const Activity& activity, const std::vector<int>& members) {
  std::set<int> ranks;
  for (const int member : members) ranks.insert(activity.ProcessOf(member).rank);
  return ranks;
}

}  // namespace

std::string ListRanks(const std::set<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  std::size_t listed = 0;
  for (const int rank : ranks) {
    if (listed == kRanksListed) return Join(text, " and ", ranks.size() - listed, " more");
    text += Join(listed++ == 0 ? "" : ", ", rank);
  }
  return text;
}

std::string Activity::Describe() const {
  if (run.program == nullptr) return jaxmpi::Describe(asked);
  return asked == Signature() ? run.program->name
                              : Join(jaxmpi::Describe(asked), " in ", run.program->name);
}

void Activity::Disagree(int member, const Signature& theirs) const {
  if (const Program* program = run.program; program && theirs.place != signature.place) {
    const auto line = [&](std::uint32_t place) {
      const auto& lines = program->lines_of_places;
      return place < lines.size() ? lines[place] : "another line";
    };
    Throw("ranks disagree in ", program->name, ": rank ", roster.rank(), " is in ",
          jaxmpi::Describe(signature), " at ", line(signature.place), ", but rank ",
          ProcessOf(member).rank, " is in ", jaxmpi::Describe(theirs), " at ", line(theirs.place),
          ". All devices of a collective must take the same branch, and go round a loop equally "
          "often; move the collective out, or make the condition the same on all");
  }
  Throw("ranks disagree", run.program ? " in " + run.program->name : "", ": rank ", roster.rank(),
        " is in ", jaxmpi::Describe(signature), ", but rank ", ProcessOf(member).rank, " is in ",
        jaxmpi::Describe(theirs),
        ". Every rank of a mesh must make the same calls in one order; look for a shape, a type, a "
        "branch or a loop that depends on the rank");
}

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

Wait::~Wait() {
  if (serial_) activity_.attendance.RemoveLongWait(*serial_);
  if (is_asleep_) activity_.attendance.WakeUp(*this);
}

bool Wait::Wins(Ballot& ballot) {
  if (!ballot.is_won.has_value()) activity_.attendance.Vote(ballot);
  return ballot.is_won.value_or(false);
}

void Wait::ReviewLeaver(int member) {
  if (!noticed_leaving_) noticed_leaving_ = elapsed();
  const double gone = (elapsed() - *noticed_leaving_).count() / activity_.limits.long_wait_seconds;
  if (gone < kRecallAfterLeaving) return;
  const std::string problem =
      Join("rank ", activity_.ProcessOf(member).rank,
           " has finished its script, but is awaited in ", activity_.Describe());
  if (activity_.attendance.ScriptHandlesInterrupt(elapsed())) {
    if (std::exchange(offered_interrupt_, true)) return;
    return PrintLine(Join("jaxmpi: ", problem, "; Ctrl-C again ends the job"));
  }
  if (!std::exchange(recalled_, true))
    activity_.attendance.Recall(activity_.layout.ProcessOf(member));
  if (gone > kFailAfterLeaving)
    throw Deadlock(problem +
                   ". Every rank of a mesh must run the same computations; look for one under `if "
                   "jax.process_index() == 0`");
}

Finding Wait::Diagnose(int awaited) {
  if (reason_ != For::kArrival || elapsed().count() < activity_.limits.long_wait_seconds) return {};
  if (!serial_) serial_ = activity_.attendance.AddLongWait(activity_, awaited);
  return activity_.attendance.Diagnose(*serial_);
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
  Attendance& attendance = activity_.attendance;
  if (!std::exchange(is_asleep_, true)) attendance.FallAsleep(*this);
  if (activity_.layout.node_count() > 1) attendance.MoveMessages();

  const Seconds waited = elapsed();
  if (waited.count() > limits.long_wait_seconds &&
      attendance.HasLeft(activity_.layout.ProcessOf(awaited))) {
    ReviewLeaver(awaited);
  }
  const Finding finding = Diagnose(awaited);
  if (finding.hopeless && !attendance.ScriptHandlesInterrupt(waited)) throw Deadlock(finding.text);
  const std::string cause = finding.text.empty() ? "" : ". It seems that " + finding.text;
  if (const Seconds over = waited - Seconds(limits.timeout_seconds);
      limits.timeout_seconds > 0 && over.count() > 0) {
    if (!Wins(timeout_) && over < kTimeToEnd) return;
    const std::string report = Report(awaited, absent);
    Throw(report, "; that is past JAXMPI_TIMEOUT", cause, attendance.HangReport());
  }
  if (activity_.deadline_seconds > 0 && waited.count() > activity_.deadline_seconds) {
    Throw(Report(awaited, absent), cause);
  }
  if (reported_ || waited.count() < limits.report_seconds || !Wins(long_wait_)) return;
  reported_ = true;
  const std::string report = Report(awaited, absent);
  PrintLine(Join("jaxmpi: rank ", activity_.roster.rank(), " has ", report,
                 " (still waiting; JAXMPI_TIMEOUT sets a limit)", cause, attendance.HangReport()));
}

void PrintLine(const std::string& text) {
  const std::string line = text + '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace jaxmpi
