#include "xla_overlay/monitor/courier.h"

#include <sys/eventfd.h>

#include "xla_overlay/base/error.h"
#include "xla_overlay/base/thread.h"

namespace jaxmpi {
namespace {

constexpr Seconds kBetweenLooks{0.1};
constexpr Seconds kBetweenHurriedLooks{0.004};
constexpr Seconds kHurryAfterPosting{0.25};
constexpr Seconds kAnswersComeWithin{5};
// A new connection takes several calls, and Open MPI reads its sockets only in some.
constexpr int kPollsInLook = 16;
constexpr Seconds kLongestRound{1};

}  // namespace

Courier::Courier(Network& network, int bell) : network_(network) {
  network.control.DeliverTo([this, bell](int process, std::string letter) {
    const std::lock_guard<std::mutex> lock(mutex_);
    arrived_.emplace_back(process, std::move(letter));
    eventfd_write(bell, 1);
  });
}

void Courier::Open(bool keeps_watch) {
  std::call_once(started_, [this] {
    network_.library.BeforeFinalize(close_);
    StartThread([this] { Work(); });
  });
  const std::lock_guard<std::mutex> lock(mutex_);
  is_open_ = true;
  keeps_watch_ = keeps_watch;
  changed_.notify_one();
}

// With a limit, as a library may hold a lock of its own while it calls this.
void Courier::Close() {
  is_open_ = false;
  const std::unique_lock<std::timed_mutex> round_is_over(
      in_mpi_, std::chrono::system_clock::now() + kLongestRound);
}

void Courier::Post(int process, std::string letter) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (!is_open_) return;
  outgoing_.emplace_back(process, std::move(letter));
  hurries_until_ = Now() + kHurryAfterPosting;
  changed_.notify_one();
}

Courier::Letters Courier::Take() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return std::exchange(arrived_, {});
}

// False while a message is on its way.
bool Courier::MakeRound(Letters& outgoing) {
  const std::lock_guard<std::timed_mutex> lock(in_mpi_);
  if (!is_open_) return true;
  try {
    for (auto& [process, letter] : outgoing) network_.control.Post(process, std::move(letter));
    for (int poll = 1; poll < kPollsInLook; ++poll) network_.control.Poll();
    return network_.control.Poll();
  } catch (const Error&) {  // The next collective meets the same fault, and reports it.
    is_open_ = false;
    return true;
  }
}

void Courier::Work() {
  std::unique_lock<std::mutex> lock(mutex_);
  Seconds last_quiet = Now();
  while (true) {
    changed_.wait(lock, [&] {
      return is_open_ && (keeps_watch_ || Now() < hurries_until_ + kAnswersComeWithin);
    });
    Letters outgoing = std::exchange(outgoing_, {});
    lock.unlock();
    const bool is_quiet = MakeRound(outgoing);
    lock.lock();
    if (is_quiet) last_quiet = Now();
    // A message to a stopped rank stays on its way for ever.
    const bool hurries =
        Now() < hurries_until_ || (!is_quiet && Now() < last_quiet + kAnswersComeWithin);
    changed_.wait_for(lock, hurries ? kBetweenHurriedLooks : kBetweenLooks,
                      [&] { return !outgoing_.empty(); });
  }
}

}  // namespace jaxmpi
