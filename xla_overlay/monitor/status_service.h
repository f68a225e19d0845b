// Puts a question to all ranks, whatever their scripts are doing. Thread-safe.
//
// On its own node a rank asks through the state table. To each other node it sends one message, and
// a delegate asks there. Only delegates poll MPI all the time: the first two ranks of a node, as
// one may be stopped. What only Python knows is left to its one thread, for which nobody waits
// long.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "xla_overlay/monitor/monitor.h"
#include "xla_overlay/monitor/state_table.h"
#include "xla_overlay/net/network.h"

namespace jaxmpi {

class StatusService {
 public:
  static constexpr int kEveryone = -1;
  static constexpr Seconds kNodeAnswers{0.8};
  struct Question {
    Topic topic;
    int process;    // Or kEveryone.
    Seconds limit;  // For an answer on the asker's own node.
  };
  // For each rank that was asked: its number, a space, its answer if it gave one, and a zero.
  using Done = std::function<void(const std::string& answers)>;

  // `network` may be null. `waits` says what this rank's devices wait in, if anything.
  StatusService(const Roster& roster, StateTable& table, Network* network,
                std::function<std::string()> waits);
  ~StatusService();
  StatusService(const StatusService&) = delete;
  StatusService& operator=(const StatusService&) = delete;

  // A caller at the listening socket gets `title`, a zero, and what all ranks are doing.
  void Start(Monitor& monitor, int listener, const std::string& title);
  // Whether the monitor may call MPI, which needs MPI_THREAD_MULTIPLE.
  void UseMpi(bool may);

  // `done` runs on the monitor's thread.
  void Collect(const Question& question, Done done);

  // An eventfd, which is readable when Python has something to do.
  int bell() const { return bell_; }
  void Ring() const;
  std::vector<Topic> QuestionsForPython() const;
  void Answer(Topic topic, const std::string& text) { table_.Answer(topic, text); }
  // Waits a few seconds for this rank's own Python, and then gives nothing.
  std::string AskPython(Topic topic) const;

 private:
  struct Remote {
    std::vector<int> processes;
    std::vector<std::int64_t> questions;
    Seconds deadline{};
  };
  struct Collection {
    Question question;
    Done done;
    bool is_for_node;
    Seconds began{};
    std::vector<int> local{};
    std::map<int, Remote> nodes{};
    std::string answers{};
  };

  bool Check();
  void Accept();
  bool AnswerOwn();
  void Begin(Collection& collection);
  bool Advance(Collection& collection);
  bool Advance(Collection& collection, Remote& remote);
  void Note(Collection& collection, int process, const std::string& answer) const;

  const Roster& roster_;
  StateTable& table_;
  Network* const network_;
  const std::function<std::string()> waits_;
  const int bell_;
  std::atomic<int> listener_{-1};
  std::string title_;

  std::atomic<bool> uses_mpi_{false};
  std::timed_mutex in_mpi_;
  std::function<void()> before_finalize_ = [this] { UseMpi(false); };
  std::mutex mutex_;
  std::list<Collection> new_;

  // The monitor's own.
  std::list<Collection> under_way_;
  std::optional<Seconds> python_asked_;
  Seconds last_quiet_{};
};

}  // namespace jaxmpi
