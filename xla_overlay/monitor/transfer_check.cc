#include "xla_overlay/monitor/transfer_check.h"

#include <algorithm>
#include <thread>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr Seconds kPolling{1e-3}, kLongestPause{0.02};

// In a binary tree, the parent first.
std::vector<int> NeighboursOf(int process, const std::vector<int>& all) {
  const std::size_t own = std::find(all.begin(), all.end(), process) - all.begin();
  std::vector<int> neighbours;
  if (own != 0 && own != all.size()) neighbours.push_back(all[(own - 1) / 2]);
  for (const std::size_t child : {2 * own + 1, 2 * own + 2}) {
    if (child < all.size()) neighbours.push_back(all[child]);
  }
  return neighbours;
}

}  // namespace

TransferCheck::TransferCheck(const Roster& roster, const WaitLimits& limits, WaitMonitor& monitor,
                             ControlChannel& control)
    : roster_(roster), limits_(limits), monitor_(monitor), control_(control) {
  device_put_.name = "`device_put`";
  control.On(Subject::kTransferCount, [this](const auto& header, const std::string& text) {
    const auto count = Unpack<Count>(text);
    const int process = header.sender;
    const std::lock_guard<std::mutex> lock(mutex_);
    const bool has_failed = count.state == Count::kHasFailed;
    Count& heard = heard_[{count.key, process}];
    if (has_failed || count.value > heard.value) heard = count;
    failures_[process] += static_cast<int>(has_failed);
  });
}

void TransferCheck::Tell(int process, const Count& count) {
  control_.Send(process, Subject::kTransferCount, 0, {}, Pack(count));
}

bool TransferCheck::Agree(std::uint64_t ends, const std::vector<int>& processes, bool only_tells) {
  const std::vector<int> neighbours = NeighboursOf(roster_.process, processes);
  std::unique_lock<std::mutex> lock(mutex_);
  Counts& counts = own_[ends];
  const std::int64_t count = ++counts.named;
  const bool is_news = count > counts.told;
  // Nobody may be listening, so such a process tells ever more calls in advance.
  if (is_news) counts.told = only_tells ? 2 * count - 1 : count;
  const std::int64_t told = counts.told;
  lock.unlock();
  const Count::State state = only_tells ? Count::kGoesOn : Count::kWaits;
  for (const int neighbour : neighbours) {
    if (is_news) Tell(neighbour, {ends, told, state});
  }
  const auto has_named_them = [&](int neighbour) { return Await(neighbour, ends, count); };
  if (only_tells || std::all_of(neighbours.begin(), neighbours.end(), has_named_them)) return true;
  GiveUp(ends, {neighbours.begin(), neighbours.end()});
  return false;
}

bool TransferCheck::Await(int process, std::uint64_t ends, std::int64_t count) {
  const Layout layout(roster_.processes, {{roster_.process, 0}, {process, 0}}, 0);
  Activity activity{{{}, kNoRun, {&device_put_}, 0, {}}, roster_, limits_, monitor_, layout};
  Wait wait(activity, kPolling);
  while (true) {
    control_.Poll();
    std::unique_lock<std::mutex> lock(mutex_);
    if (heard_[{ends, process}].value >= count) return true;
    const auto has_given_up = [](const auto& entry) { return entry.second > 0; };
    if (std::any_of(failures_.begin(), failures_.end(), has_given_up)) return false;
    lock.unlock();
    const Seconds pause = wait.Next(kLongestPause);
    if (pause == Seconds::zero()) continue;
    try {
      wait.Review(1);
    } catch (const Deadlock&) {
      return false;
    }
    std::this_thread::sleep_for(pause);
  }
}

// Those who wait for this process hear of it too. Each answers with a failure of its own.
void TransferCheck::GiveUp(std::uint64_t ends, std::set<int> neighbours) {
  std::unique_lock<std::mutex> lock(mutex_);
  Counts& counts = own_[ends];
  const std::int64_t count = counts.told = --counts.named;
  for (const auto& [key, heard] : heard_) {
    if (heard.state == Count::kWaits && heard.value > own_[key.first].named)
      neighbours.insert(key.second);
  }
  for (const auto& [process, failures] : failures_) {
    if (failures > 0) neighbours.insert(process);
  }
  for (const int neighbour : neighbours) --failures_[neighbour];
  lock.unlock();
  for (const int neighbour : neighbours) Tell(neighbour, {ends, count, Count::kHasFailed});
}

}  // namespace jaxmpi
