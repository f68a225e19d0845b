// One long wait for other ranks: when to stop polling, when to report, and when to give up.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "xla_overlay/base/call.h"
#include "xla_overlay/base/layout.h"

namespace jaxmpi {

using Seconds = std::chrono::duration<double>;

// A waiting device first spins, then polls while it yields its core, and then sleeps.
struct Patience {
  int spins;
  Seconds polling, longest_sleep;
};

struct WaitLimits {
  double timeout_seconds = 0;  // Zero for none.
  double report_seconds = 60;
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

 protected:
  ~Attendance() = default;
};

// The collective that a member is in.
struct Activity {
  const Process& ProcessOf(int member) const { return roster.processes[layout.process[member]]; }

  const Roster& roster;
  const WaitLimits& limits;
  Attendance& attendance;
  const Layout& layout;
  Signature signature;
  double deadline_seconds = 0;  // For this call, besides the job's timeout. Zero for none.
};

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
  Wait(Activity& activity, Seconds polling) : Backoff(polling), activity_(activity) {}

  // Call between sleeps, and poll again before the next. Throws if waiting has become pointless.
  // `absent` are members known not to have arrived; `awaited` those who must act for it to end.
  void Review(const std::vector<int>& awaited, const std::vector<int>& absent);

 private:
  void ReviewLeaver(int member);
  std::string Report(const std::vector<int>& awaited, const std::vector<int>& absent) const;

  Activity& activity_;
  bool reported_ = false, recalled_ = false, offered_interrupt_ = false;
  std::optional<Seconds> noticed_leaving_;
};

// One line on stderr, in one write, so that the lines of several ranks do not mix.
void PrintLine(const std::string& text);

}  // namespace jaxmpi
