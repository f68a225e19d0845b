// One device's place in one group.
//
// Contract: all members of a group make the same calls in the same order, each from any thread. A
// call returns when the caller's buffers are free again. Groups do not wait for each other. After
// an error the member refuses further calls, as it is out of step with its group.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "xla_overlay/collectives/cluster.h"
#include "xla_overlay/collectives/node.h"

namespace jaxmpi {

class Member {
 public:
  Member(Site& site, const std::vector<Device>& devices, int index);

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
  Ring ring_;
  Link link_;
  Node node_;
  std::optional<Cluster> cluster_;
  std::mutex mutex_;
  bool broken_ = false;
};

}  // namespace jaxmpi
