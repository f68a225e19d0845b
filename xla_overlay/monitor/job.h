// One process's part in a job: its groups, its counters and its end. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "xla_overlay/group/member.h"
#include "xla_overlay/monitor/deadlock_detector.h"
#include "xla_overlay/monitor/departures.h"
#include "xla_overlay/monitor/election.h"
#include "xla_overlay/monitor/shared_control.h"
#include "xla_overlay/monitor/status_service.h"
#include "xla_overlay/monitor/transfer_check.h"

namespace jaxmpi {

struct Settings {
  Roster roster;
  Tuning tuning;
  WaitLimits limits;
  NodeFacts node;
  int arena_file = -1;
  bool shared_memory = true;    // If not, each process is a node of its own.
  std::size_t most_events = 0;  // Of a profile. Zero for none.

  std::shared_ptr<mpi::Library> library;  // May be null in a job of one node.
  mpi::Handle comm = 0;                   // Its ranks are the processes' indices.
  std::optional<mpi::Handle> leaders_comm;
};

class Job final : private WaitMonitor {
 public:
  // Each takes a memory mapping, of which Linux allows a process 65,530.
  static constexpr std::size_t kMostMembers = 32768;

  explicit Job(const Settings& settings);

  const Roster& roster() const { return settings_.roster; }
  const WaitLimits& limits() const { return settings_.limits; }
  const Tuning& tuning() const { return settings_.tuning; }
  StateTable& table() { return table_; }
  StatusService& status() { return status_; }
  Runs& runs() { return runs_; }
  DeadlockDetector& deadlock_detector() { return deadlocks_; }
  TransferCheck& transfers() { return transfers_; }
  Recorder* recorder() const { return recorder_.get(); }  // Null without a profile.
  // The calls in which devices sleep now, each with the time since when.
  using Sleeper = std::pair<Site, Seconds>;
  std::vector<Sleeper> Sleepers();
  void SetDeviceCount(std::size_t count);

  // Talks to nobody, and returns the same member for the same arguments.
  Member& Join(const std::vector<Device>& devices, int index);

  Totals SharedTotals();
  Totals MpiTotals();

  // Waits, asleep and without limit, until every process has called it with this number, which
  // counts from one. Meanwhile a rank that waits for this one in a collective gets an error. With
  // `unless_awaited` it returns false shortly before that, and may be called again. One thread at
  // a time. The job may go on afterwards.
  bool Leave(std::uint32_t number, bool unless_awaited);

  // Safe in a signal handler.
  void NoteInterrupt();
  // Whether every process of this node has had a Ctrl-C, as when it came from the launcher.
  bool NodeWasInterrupted() const;

  // Lets a profile be written. The other ranks are ended soon after.
  void PrepareToFail();
  // Ends every process of the job. The first failure on the node gives the status, and prints its
  // `cause`, unless that is empty.
  [[noreturn]] void End(int status, const std::string& cause);
  // The last step of that. It returns if the job has no MPI.
  void Abort(int status);
  // As `End`, from a new thread, as the monitor's must go on.
  void EndAfter(Seconds delay, int status, const std::string& cause);
  // The other members are in the middle of a collective whose result may never be awaited, so an
  // error that went back to XLA could hang the job, or go unseen.
  template <typename Work>
  void OrEnd(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      EndFor(error);
    }
  }

 private:
  [[noreturn]] void EndFor(const std::exception& cause);
  Totals Sum(const Traffic& (Channel::*traffic)() const);
  void MoveMessages() override;
  bool HasLeft(int process) override { return departures_.HasLeft(process); }
  void Recall(int process) override { departures_.Recall(process); }
  bool ScriptHandlesInterrupt(Seconds waited) override;
  void Vote(Ballot& ballot) override { election_.Vote(ballot); }
  std::string HangReport() override { return status_.AskPython(Topic::kHangReport); }
  void FallAsleep(const Wait& wait) override;
  void WakeUp(const Wait& wait) override;
  std::uint64_t AddLongWait(const Activity& activity, int member) override;
  void RemoveLongWait(std::uint64_t serial) override;
  Finding Diagnose(std::uint64_t serial) override;
  std::string DescribeWaits();

  const Settings settings_;
  Node node_;
  StateTable table_;
  const std::unique_ptr<Network> network_;
  const std::unique_ptr<SharedControl> shared_control_;  // If there is no network.
  ControlChannel& control_;
  Runs runs_;
  Departures departures_;
  Election election_;
  StatusService status_;
  DeadlockDetector deadlocks_;
  TransferCheck transfers_;
  std::unique_ptr<Recorder> recorder_;
  std::once_flag prepared_to_fail_;
  std::mutex mutex_;
  std::set<const Wait*> asleep_;
  std::vector<Sleeper> failed_;
  std::map<GroupKey, std::unique_ptr<Member>> members_;
  std::atomic<Seconds> interrupted_at_{};
};

}  // namespace jaxmpi
