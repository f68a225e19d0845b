// The state of each rank of this node, in their shared memory. Thread-safe.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/shm/arena.h"

namespace jaxmpi {

// What a rank can be asked. python/jaxmpi/_runtime/status_service.py knows them by these names.
enum class Topic : std::uint8_t { kDoing, kThreads, kProfile, kHangReport, kFailure, kSigterm };
inline constexpr std::array kTopics = {"doing",       "threads", "profile",
                                       "hang report", "failure", "sigterm"};

class StateTable {
 public:
  struct Entry {
    std::atomic<Seconds> asked, answered;
    std::atomic<std::uint64_t> version;  // Odd while the answer is being written.
    std::atomic<std::size_t> offset, bytes, room;
  };
  struct Row {
    pthread_mutex_t life;  // Robust: the kernel releases it when its holder dies.
    std::atomic<bool> holds_life, may_exit, recalled, interrupted, script_ended;
    std::atomic<std::uint32_t> departures;
    Entry entries[kTopics.size()];
  };

  StateTable(Arena& arena, const Roster& roster);

  const std::vector<int>& processes() const { return processes_; }  // Of this node, in order.
  bool Has(int process) const;
  Row& operator[](int process) const;
  Row& own() const { return own_; }

  // True for the first caller on the node, whose cause is the one worth printing.
  bool ClaimFailure(int status) const;
  int failure_status() const { return header_.failure_status; }  // That caller's.
  // In place of MPI_Abort. Each monitor looks for it.
  void EndAll() const { header_.is_ending = true; }
  bool is_ending() const { return header_.is_ending; }
  // True unless a caller on the node has had true within the ballot's period.
  bool ClaimReport(const Ballot& ballot) const;

  void Ask(int process, Topic topic) const { EntryOf(process, topic).asked = Now(); }
  bool IsAsked(Topic topic) const;
  void Answer(Topic topic, const std::string& text);
  std::optional<std::string> AnswerSince(int process, Topic topic, Seconds since) const;

 private:
  struct Header {
    std::atomic<int> failure_status;
    std::atomic<bool> is_ending;
    std::atomic<Seconds> next_report[kOccasionCount];
  };

  Entry& EntryOf(int process, Topic topic) const {
    return (*this)[process].entries[static_cast<int>(topic)];
  }

  const Arena& arena_;
  const std::vector<int> processes_;
  Header& header_;
  Row& own_;
  std::mutex writing_;
};

}  // namespace jaxmpi
