// The call that a device is in, with all that a report about it needs.
#pragma once

#include <string>

#include "xla_overlay/base/call.h"
#include "xla_overlay/base/layout.h"
#include "xla_overlay/base/program.h"

namespace jaxmpi {

class WaitMonitor;

struct WaitLimits {
  double timeout_seconds = 0;  // Zero for none.
  double report_seconds = 60;
  double long_wait_seconds = 1;  // After this, a waiting device asks what the others are doing.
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
  WaitMonitor& monitor;
  const Layout& layout;

  int ahead = kNobody;  // A member that has made a call before this one, which this member has not.
  const Objection* objection = nullptr;
};

}  // namespace jaxmpi
