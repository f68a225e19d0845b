// The control channel of a job without MPI: a buffer for each process, in their shared memory.
#pragma once

#include <atomic>
#include <deque>

#include "xla_overlay/net/control_channel.h"
#include "xla_overlay/shm/arena.h"

namespace jaxmpi {

class SharedControl final : public ControlChannel {
 public:
  SharedControl(Arena& arena, const Roster& roster);

 private:
  struct Inbox {
    std::atomic<bool> is_locked;
    std::atomic<std::size_t> used;
    char bytes[1 << 16];  // Far more than any message within a node.

    void lock();
    void unlock() { is_locked = false; }
  };

  void Transmit(int rank, const Header& header, const std::string& text) override;
  bool Progress() override;
  bool Flush();

  Inbox* const inboxes_;
  Inbox& own_;
  std::map<int, std::deque<std::string>> unsent_;  // By process, while its inbox is full.
};

}  // namespace jaxmpi
