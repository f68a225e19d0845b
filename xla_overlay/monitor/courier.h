// Carries letters between nodes for python/jaxmpi/_runtime/clerk.py, whatever the script is doing.
//
// MPI delivers only when it is called, so a thread does that. Only a few ranks of a node keep watch
// all the time: each look takes a core from the script for some microseconds.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "xla_overlay/net/network.h"

namespace jaxmpi {

// Once opened, it must outlive the process.
class Courier {
 public:
  using Letters = std::vector<std::pair<int, std::string>>;  // With the other end's process.

  // `bell` is an eventfd, which is rung when a letter has arrived.
  Courier(Network& network, int bell);

  // Needs MPI_THREAD_MULTIPLE. Letters that are posted while it is closed are lost.
  void Open(bool keeps_watch);
  void Close();

  // Neither waits for MPI.
  void Post(int process, std::string letter);
  Letters Take();

 private:
  [[noreturn]] void Work();
  bool MakeRound(Letters& outgoing);

  Network& network_;
  std::function<void()> close_ = [this] { Close(); };
  std::once_flag started_;
  std::atomic<bool> is_open_{false};
  std::timed_mutex in_mpi_;

  std::mutex mutex_;  // Never held while calling the control channel.
  std::condition_variable changed_;
  bool keeps_watch_ = false;
  Seconds hurries_until_{};
  Letters outgoing_, arrived_;
};

}  // namespace jaxmpi
