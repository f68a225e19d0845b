// One long wait for other ranks: when to stop polling, when to report, and when to give up.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "xla_overlay/base/call.h"
#include "xla_overlay/base/layout.h"
#include "xla_overlay/base/program.h"

namespace jaxmpi {

inline void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

// A waiting device first spins, then polls while it yields its core, and then sleeps.
struct Patience {
  int spins;
  std::chrono::microseconds polling, longest_sleep;
};

struct WaitLimits {
  double timeout_seconds = 0;  // Zero for none.
  double report_seconds = 60;
  double long_wait_seconds = 1;  // After this, a waiting device asks what the others are doing.
};

struct Activity;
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
class Attendance {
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
  ~Attendance() = default;
};

struct Task {
  Signature signature;
  MatchKey match_key = kNoRun;
  Run run;
  double deadline_seconds = 0;  // For this call, besides the job's timeout. Zero for none.
  Signature asked;              // The script's own call, which may wait for its run to be paired.
  Seconds* waiting = nullptr;   // For a profile: time spent on members that are not there is added.
};

// Why a run may not meet one that looks like it.
struct Objection {
  enum class Cause : std::uint8_t { kNone, kSkippedRun, kLines, kVersions, kArrays };

  Cause cause = Cause::kNone;
  std::string array;  // Where an argument has come from that is not the other run's.
};

// The collective that a member is in.
struct Activity : Task {
  const Process& ProcessOf(int member) const { return roster.processes[layout.ProcessOf(member)]; }
  std::string Describe() const;
  void CheckSameCall(int member, const Signature& theirs) const {
    if (!(theirs == signature)) Disagree(member, theirs);
  }
  [[noreturn]] void Disagree(int member, const Signature& theirs) const;

  const Roster& roster;
  const WaitLimits& limits;
  Attendance& attendance;
  const Layout& layout;

  int ahead = kNobody;  // A member that has made a call before this one, which this member has not.
  const Objection* objection = nullptr;
};

// While this is true, the thread's waits take short naps in place of yielding. The scheduler would
// keep a thread that yields behind the computing for milliseconds.
inline thread_local const std::atomic<bool>* shares_core_with_computing = nullptr;

// Yields the core for a while, and then asks for ever longer sleeps.
class Backoff {
 public:
  explicit Backoff(Seconds polling) : polling_(polling) {}

  // Zero after yielding: poll again. Otherwise the caller is to sleep this long at most.
  Seconds Next(Seconds longest);
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }

 private:
  Seconds polling_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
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

inline Seconds Now() { return std::chrono::steady_clock::now().time_since_epoch(); }

// Adds its lifetime to a total, unless that is null.
class Stopwatch {
 public:
  explicit Stopwatch(Seconds* total) : total_(total) {
    if (total_ != nullptr) *total_ -= Now();
  }
  ~Stopwatch() {
    if (total_ != nullptr) *total_ += Now();
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

 private:
  Seconds* total_;
};

// "rank 1", or "ranks 1, 4".
std::string ListRanks(const std::set<int>& ranks);

// One line on stderr, in one write, so that the lines of several ranks do not mix.
void PrintLine(const std::string& text);

}  // namespace jaxmpi
