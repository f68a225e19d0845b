// Connections along a tree of a job's processes, for a launcher that lets them run on after a
// failure. One that leaves sends its status, and the kernel closes the connections of one that
// dies. Its neighbours pass a failure on, and exit with that status. It needs no job. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "xla_overlay/monitor/monitor.h"

namespace jaxmpi {

class FailureTree {
 public:
  // `links` has a socket to each neighbour, by its process. The tree `is_complete` if it connects
  // all the ranks that a failure is to end.
  FailureTree(Monitor& monitor, int process, const std::map<int, int>& links, bool is_complete);

  void Leave(int status);
  // Leaves, and waits a moment for the neighbours to do so too. If this returns false, as when one
  // of them is stopped, the launcher has to end the rest.
  bool EndAll(int status);
  bool has_left() const { return has_left_; }

 private:
  struct Failure {
    int neighbour;
    std::optional<int> status;  // None if it has died without a word.
  };

  // Takes the neighbours that have left out of `open_`, and returns one of them that has failed.
  std::optional<Failure> Listen();
  bool AllHaveLeft();
  [[noreturn]] void Follow(const Failure& failure);

  const int process_;
  const bool is_complete_;
  const std::map<int, int> links_;
  std::mutex mutex_;
  std::map<int, int> open_;
  std::atomic<bool> has_left_{false};
  std::atomic<bool> has_finished_{false};  // Then nobody waits for this process any more.
};

}  // namespace jaxmpi
