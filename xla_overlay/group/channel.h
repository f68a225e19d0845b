// What one member needs to make one call at a time: its slots, its messages and the algorithms.
#pragma once

#include <optional>

#include "xla_overlay/group/all_to_all.h"
#include "xla_overlay/group/hierarchical.h"

namespace jaxmpi {

class Channel {
 public:
  // `front_bytes` of the channel's shared memory are left to the caller.
  Channel(const Activity& activity, Node& node, Network* network, TagMatcher* matcher, int number,
          std::size_t front_bytes = 0);

  std::byte* front() const { return slots_.front(); }

  bool met_all() const { return slots_.met_all(); }  // On this node, in the latest call.

  void Run(const Call& call, const Task& task);
  // Until all members have come to the task. It counts as no traffic.
  void AwaitMembers(const Task& task);
  // A permute, all over MPI, in which members that neither send nor receive take no part.
  void Exchange(const Call& call, const Task& task);

  const Traffic& shared_traffic() const { return shared_traffic_; }
  const Traffic& mpi_traffic() const { return mpi_traffic_; }

 private:
  template <typename Work>
  void Perform(const Task& task, const Work& work);
  void Dispatch(const Call& call);
  void Permute(const Call& call);
  int size() const { return static_cast<int>(layout_.size()); }

  const Layout& layout_;
  Activity activity_;
  Traffic shared_traffic_, mpi_traffic_;
  Slots slots_;
  Peers peers_;
  NodeCollectives on_node_;
  std::optional<Link> link_;
  std::optional<Hierarchical> hierarchical_;
  std::optional<AllToAllBetweenNodes> all_to_all_;
};

}  // namespace jaxmpi
