#include "xla_overlay/base/wait.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr Seconds kAskAfter{1};
// What a rank sent before it left may still be on its way.
constexpr Seconds kGraceAfterLeaving{2};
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

std::optional<int> Wait::RankThatLeft(const std::vector<int>& members) {
  for (const int member : members) {
    if (activity_.attendance.HasLeft(activity_.layout.process[member])) {
      return activity_.ProcessOf(member).rank;
    }
  }
  return std::nullopt;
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
  if (const auto rank = waited > kAskAfter ? RankThatLeft(awaited) : std::nullopt) {
    if (!noticed_leaving_) noticed_leaving_ = waited;
    if (waited - *noticed_leaving_ > kGraceAfterLeaving) {
      Throw("rank ", *rank, " has finished its script, but is awaited in ",
            Describe(activity_.signature), "; every rank of a mesh must run the same computations");
    }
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
