// Ranks that have ended their work wait for the rest, unless one of those needs them. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "xla_overlay/monitor/state_table.h"
#include "xla_overlay/net/network.h"

namespace jaxmpi {

class Departures {
 public:
  Departures(const StateTable& table, Network* network);  // Which may be null.

  // Whether it has left more often than this process. One on another node is asked at first.
  bool HasLeft(int process);
  // Tells one that has left that it is awaited. There `TakeRecall` is then true, once.
  void Recall(int process);
  bool TakeRecall() { return table_.own().recalled.exchange(false); }

  // `number` counts from one, and may be repeated. These two are for one thread at a time.
  void Leave(std::uint32_t number);
  // `fall_silent` is called once all are here. After it, no thread may ask another node anything.
  bool AllHaveLeft(const std::function<void()>& fall_silent);

 private:
  struct Peer {
    std::int64_t asked_at = -1;            // Our departures when we last asked about its own.
    std::int64_t departures = 0;           // Its own, as far as we know.
    std::optional<std::int64_t> question;  // Its departures when it asked; not yet answered.
  };

  void AnswerQuestions();

  const StateTable& table_;
  Network* const network_;
  std::mutex mutex_;
  std::map<int, Peer> peers_;
  int barriers_left_ = 0;
  std::optional<mpi::Handle> barrier_;
};

}  // namespace jaxmpi
