// One device's place in one group.
//
// Contract: all members of a group make the same calls in the same order, each from any thread. A
// call returns when the caller's buffers are free again. Groups do not wait for each other. After
// an error the member refuses further calls, as it is out of step with its group.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "xla_overlay/group/hierarchical.h"
#include "xla_overlay/shm/node_collectives.h"

namespace jaxmpi {

// What all groups of one process have in common.
struct Surroundings {
  const Roster& roster;
  const WaitLimits& limits;
  Attendance& attendance;
  Node& node;
  Network* network;  // May be null in a job of one node.
};

class Member {
 public:
  Member(const Surroundings& around, const std::vector<Device>& devices, int index);

  int index() const { return layout_.me; }
  int size() const { return static_cast<int>(layout_.size()); }

  void Run(const Call& call, double deadline_seconds = 0);

  // A permute, all over MPI, in which members that neither send nor receive take no part.
  void Exchange(const Call& call);

  const Traffic& shared_traffic() const { return shared_traffic_; }
  const Traffic& mpi_traffic() const { return mpi_traffic_; }

 private:
  template <typename Work>
  void Perform(const Call& call, double deadline_seconds, const Work& work);
  void Check(const Call& call) const;
  void Dispatch(const Call& call);
  void AllToAll(const Call& call);
  void Permute(const Call& call);

  const Layout layout_;
  Activity activity_;
  Traffic shared_traffic_, mpi_traffic_;
  Slots slots_;
  const Node& node_;
  NodeCollectives on_node_;
  std::optional<Link> link_;
  std::optional<Hierarchical> hierarchical_;
  std::mutex mutex_;
  bool broken_ = false;
};

}  // namespace jaxmpi
