#include "xla_overlay/attach/heartbeat.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>

#include "xla_overlay/attach/xla_abi.h"
#include "xla_overlay/base/error.h"
#include "xla_overlay/monitor/ending.h"
#include "xla_overlay/monitor/gateway_watch.h"

namespace jaxmpi::attach {
namespace {

// Process 0 or its neighbour may know why the coordinator is gone, and gets this long to say so.
constexpr Seconds kOthersKnowMore{2};

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

template <typename Parts>
bool HasAny(std::string_view text, const Parts& parts) {
  return std::any_of(std::begin(parts), std::end(parts),
                     [text](std::string_view part) { return Has(text, part); });
}

// The coordinator names one on each line.
std::vector<int> LostProcesses(std::string_view text) {
  if (!Has(text, xla::kLostProcesses)) return {};
  text.remove_prefix(text.find(xla::kLostProcesses) + xla::kLostProcesses.size());
  std::istringstream words{std::string(text)};
  std::vector<int> processes;
  for (std::string word; words >> word;) {
    if (word.rfind(xla::kTaskPrefix, 0) == 0) word.erase(0, xla::kTaskPrefix.size());
    int process = 0;
    if (!(std::istringstream(word) >> process)) break;
    processes.push_back(process);
  }
  return processes;
}

[[noreturn]] void EndForSilenceOf(const std::vector<int>& processes) {
  ending::End(1, Join("jaxmpi: ", ending::NameOf(processes),
                      " went silent, ending the job: JAX's heartbeat is no longer heard from "
                      "there. Look for a stopped or killed process, a node that is down, or a cut "
                      "link"));
}

// It does not return if the line means the end of the job.
bool IsWorthPrinting(std::string_view line) {
  if (!HasAny(line, xla::kAboutCoordination)) return true;
  EndIfGatewayIsGone();
  if (!ending::IsInCharge()) return true;
  if (const std::vector<int> lost = LostProcesses(line); !lost.empty()) EndForSilenceOf(lost);
  if (!Has(line, xla::kFatalInCoordination)) return !HasAny(line, xla::kWarningsOfLostConnection);
  if (!HasAny(line, xla::kLostCoordinator)) return true;
  std::this_thread::sleep_for(kOthersKnowMore);
  EndForSilenceOf({0});
}

}  // namespace

std::size_t WriteLog(const void* data, std::size_t size, std::size_t count, std::FILE* file) {
  if (file == stderr && !IsWorthPrinting({static_cast<const char*>(data), size * count}))
    return count;
  return std::fwrite(data, size, count, file);
}

}  // namespace jaxmpi::attach
