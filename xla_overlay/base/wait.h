// One long wait for other ranks: when to report it, and when to give up.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "xla_overlay/base/activity.h"
#include "xla_overlay/base/backoff.h"
#include "xla_overlay/base/report.h"

namespace jaxmpi {

class Wait;

// What a long wait has found out about its cause.
struct Finding {
  std::string text;
  bool hopeless = false;
};

// When a job says what its ranks are doing.
enum class Occasion : std::uint8_t { kLongWait, kTimeout };
inline constexpr int kOccasionCount = 2;

// One wait's bid to be the one that is reported.
struct Ballot {
  Occasion occasion;
  Seconds period;  // The job has one report of the occasion within this time.
  std::optional<bool> is_won{};
  std::optional<Seconds> opened{};
  std::vector<std::int64_t> questions{};
};

// What a waiting device can learn of the other processes, whichever transport reaches them.
class WaitMonitor {
 public:
  // MPI moves messages only when called, and another node may be waiting for one of ours.
  virtual void MoveMessages() = 0;
  virtual bool HasLeft(int process) = 0;
  // Tells one that has left that it is needed, so that its script can still give its own reason.
  virtual void Recall(int process) = 0;
  // Whether a script on this node is busy with a Ctrl-C, and must not be ended meanwhile.
  virtual bool ScriptHandlesInterrupt(Seconds waited) = 0;

  // Takes the ballot a step further, without waiting.
  virtual void Vote(Ballot& ballot) = 0;
  // What all ranks are doing, on further lines. It may take seconds.
  virtual std::string HangReport() = 0;
  // Between these two, a hang report shows the wait.
  virtual void FallAsleep(const Wait& wait) = 0;
  virtual void WakeUp(const Wait& wait) = 0;

  // Between these two, others who ask are told that the activity waits for that member.
  virtual std::uint64_t AddLongWait(const Activity& activity, int member) = 0;
  virtual void RemoveLongWait(std::uint64_t serial) = 0;
  // Takes it a step further, without waiting.
  virtual Finding Diagnose(std::uint64_t serial) = 0;

 protected:
  ~WaitMonitor() = default;
};

class Wait : public Backoff {
 public:
  // Only a wait for a member to arrive can be part of a deadlock.
  enum class For : std::uint8_t { kArrival, kTransfer };

  Wait(Activity& activity, Seconds polling, For reason = For::kArrival)
      : Backoff(polling),
        activity_(activity),
        reason_(reason),
        long_wait_{Occasion::kLongWait, Seconds(activity.limits.report_seconds)} {}
  ~Wait();
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

  // Call between sleeps, and poll again before the next. Throws if waiting has become pointless.
  // `awaited` must act for it to end; `absent` finds members known not to have arrived.
  using Absent = std::function<std::vector<int>()>;
  void Review(int awaited, const Absent& absent = {});

  const Activity& activity() const { return activity_; }

 private:
  // From a timeout until the rank that reports it has ended the job.
  static constexpr Seconds kTimeToEnd{10};

  bool Wins(Ballot& ballot);
  void ReviewLeaver(int member);
  Finding Diagnose(int awaited);
  std::string Report(int awaited, const Absent& absent) const;

  Activity& activity_;
  const For reason_;
  bool is_asleep_ = false, reported_ = false, recalled_ = false, offered_interrupt_ = false;
  std::optional<Seconds> noticed_leaving_;
  std::optional<std::uint64_t> serial_;
  Ballot long_wait_, timeout_{Occasion::kTimeout, kTimeToEnd};
};

}  // namespace jaxmpi
