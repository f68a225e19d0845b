#include "xla_overlay/attach/heartbeat.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <string>
#include <string_view>

#include "xla_overlay/attach/provider.h"
#include "xla_overlay/attach/xla_abi.h"
#include "xla_overlay/base/error.h"

namespace jaxmpi::attach {
namespace {

// The processes that the coordinator has lost, one on each line, or else the coordinator's own.
std::vector<int> SilentRanks(std::string_view text, const Roster& roster) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (!has(xla::kLostProcesses)) {
    const auto& signs = xla::kLostCoordinator;
    if (std::none_of(std::begin(signs), std::end(signs), has) || roster.process == 0) return {};
    return {roster.processes[0].rank};
  }
  text.remove_prefix(text.find(xla::kLostProcesses) + xla::kLostProcesses.size());
  std::istringstream words{std::string(text)};
  std::vector<int> ranks;
  for (std::string word; words >> word;) {
    if (word.rfind(xla::kTaskPrefix, 0) == 0) word.erase(0, xla::kTaskPrefix.size());
    std::size_t process = 0;
    if (!(std::istringstream(word) >> process) || process >= roster.processes.size()) break;
    ranks.push_back(roster.processes[process].rank);
  }
  return ranks;
}

void EndIfSilenceIsFatal(std::string_view text, Job& job) {
  if (text.find(xla::kFatalInCoordination) == std::string_view::npos) return;
  const std::vector<int> silent = SilentRanks(text, job.roster());
  if (silent.empty()) return;
  const std::string cause = Join(
      "jaxmpi: ", ListRanks({silent.begin(), silent.end()}),
      " went silent, ending the job: JAX's heartbeat is no longer heard from there. Look for a "
      "stopped or killed process, a node that is down, or a cut link");
  job.End(1, cause);
}

}  // namespace

std::size_t WriteLog(const void* data, std::size_t size, std::size_t count, std::FILE* file) {
  if (Job* job = provider::Served(); job != nullptr && file == stderr) {
    EndIfSilenceIsFatal({static_cast<const char*>(data), size * count}, *job);
  }
  return std::fwrite(data, size, count, file);
}

}  // namespace jaxmpi::attach
