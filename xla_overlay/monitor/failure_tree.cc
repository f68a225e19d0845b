#include "xla_overlay/monitor/failure_tree.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "xla_overlay/base/error.h"
#include "xla_overlay/monitor/ending.h"

namespace jaxmpi {
namespace {

constexpr Seconds kNeighboursAnswer{3}, kBetweenListens{0.01};

}  // namespace

FailureTree::FailureTree(Monitor& monitor, int process, const std::map<int, int>& links,
                         bool is_complete)
    : process_(process), is_complete_(is_complete), links_(links), open_(links) {
  ending::NoteTree(*this);
  monitor.Add([this] {
    if (has_left_) return false;
    if (const std::optional<Failure> failure = Listen(); failure && !has_left_) Follow(*failure);
    return false;
  });
}

std::optional<FailureTree::Failure> FailureTree::Listen() {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::optional<Failure> failure;
  for (auto link = open_.begin(); link != open_.end();) {
    unsigned char status = 0;
    const ssize_t count = recv(link->second, &status, 1, MSG_DONTWAIT);
    const bool is_quiet = count < 0 && errno == EAGAIN;
    if (!is_quiet && count <= 0 && !failure) failure = {link->first, std::nullopt};
    if (status != 0) failure = {link->first, status};
    link = is_quiet ? std::next(link) : open_.erase(link);
  }
  return failure;
}

void FailureTree::Leave(int status) {
  if (has_left_.exchange(true)) return;
  has_finished_ = status == 0;
  const unsigned char byte = status % 256 != 0 ? status : static_cast<int>(status != 0);
  for (const auto& [neighbour, link] : links_) send(link, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool FailureTree::AllHaveLeft() {
  Listen();
  const std::lock_guard<std::mutex> lock(mutex_);
  return open_.empty();
}

bool FailureTree::EndAll(int status) {
  if (has_finished_) return true;
  Leave(status);
  const Seconds deadline = Now() + kNeighboursAnswer;
  while (is_complete_ && Now() < deadline) {
    if (AllHaveLeft()) return true;
    std::this_thread::sleep_for(kBetweenListens);
  }
  return false;
}

void FailureTree::Follow(const Failure& failure) {
  const int status = failure.status.value_or(1);
  const bool is_news = ending::Claim(status);
  // A process is named by its parent, and the root by its first child.
  const bool is_witness = failure.neighbour > process_ || process_ == 1;
  if (!failure.status && is_news && is_witness) {
    PrintLine(Join("jaxmpi: ", ending::NameOf({failure.neighbour}),
                   " was killed or has crashed, ending the job"));
  }
  if (!EndAll(status)) ending::AskLauncher(status);
  if (process_ == 0) std::this_thread::sleep_for(ending::kCoordinatorStays);
  _exit(status);
}

}  // namespace jaxmpi
