#include "xla_overlay/monitor/departures.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace jaxmpi {

Departures::Departures(const StateTable& table, Network* network)
    : table_(table), network_(network) {
  if (network == nullptr) return;
  ControlChannel& control = network->control;
  control.On(Subject::kRecall, [this](const auto&, const auto&) { table_.own().recalled = true; });
  control.On(Subject::kHasLeft, [this](const auto& header, const auto&) {
    const std::lock_guard<std::mutex> lock(mutex_);
    peers_[header.sender].departures = header.value;
  });
  control.On(Subject::kAskIfLeft, [this](const auto& header, const auto&) {
    std::unique_lock<std::mutex> lock(mutex_);
    peers_[header.sender].question = header.value;
    lock.unlock();
    AnswerQuestions();
  });
}

bool Departures::HasLeft(int process) {
  const std::int64_t own = table_.own().departures;
  if (table_.Has(process)) return table_[process].departures > own;
  std::unique_lock<std::mutex> lock(mutex_);
  Peer& peer = peers_[process];
  const bool is_new = std::exchange(peer.asked_at, own) != own, has_left = peer.departures > own;
  lock.unlock();
  if (is_new) network_->control.Send(process, Subject::kAskIfLeft, own);
  return has_left;
}

// Only those who asked are told: telling everyone would take ranks² messages.
void Departures::AnswerQuestions() {
  const std::int64_t own = table_.own().departures;
  std::vector<int> askers;
  std::unique_lock<std::mutex> lock(mutex_);
  for (auto& [process, peer] : peers_) {
    if (peer.question.value_or(own) >= own) continue;
    peer.question.reset();
    askers.push_back(process);
  }
  lock.unlock();
  for (const int process : askers) network_->control.Send(process, Subject::kHasLeft, own);
}

void Departures::Recall(int process) {
  if (!table_.Has(process)) return network_->control.Send(process, Subject::kRecall, 0);
  table_[process].recalled = true;
}

void Departures::Leave(std::uint32_t number) {
  if (table_.own().departures.exchange(number) == number || network_ == nullptr) return;
  AnswerQuestions();
  // The first barrier delivers every question, and the second every answer: MPI must end with no
  // message on its way.
  barriers_left_ = 2;
}

bool Departures::AllHaveLeft(const std::function<void()>& fall_silent) {
  if (network_ == nullptr) {
    return std::all_of(table_.processes().begin(), table_.processes().end(), [this](int process) {
      return table_[process].departures >= table_.own().departures;
    });
  }
  while (barriers_left_ > 0) {
    const bool all_delivered = network_->control.Poll();
    if (!barrier_ && all_delivered) barrier_ = network_->library.Barrier(network_->comm);
    if (!barrier_ || !network_->library.Test(*barrier_)) return false;
    barrier_.reset();
    if (--barriers_left_ == 1) fall_silent();
  }
  return true;
}

}  // namespace jaxmpi
