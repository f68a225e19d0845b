#include "xla_overlay/group/channel.h"

#include <algorithm>

#include "xla_overlay/group/ragged.h"
#include "xla_overlay/kernels/run_digest.h"

namespace jaxmpi {
namespace {

Slots::Sizes SizesFor(const Layout& layout, const Node& node, const Network* network,
                      std::size_t front_bytes) {
  const std::size_t on_node = Staged::ChunkBytes(node, layout);
  if (layout.node_count() == 1 || network == nullptr) return {front_bytes, on_node, 0};
  const std::size_t chunk = Hierarchical::ChunkBytes(layout, network->tuning);
  const std::size_t chunks = std::max(Hierarchical::Stages(network->tuning), layout.local.size());
  return {front_bytes, std::max(on_node, chunk), chunks * chunk};
}

}  // namespace

Channel::Channel(const Activity& activity, Node& node, Network* network, TagMatcher* matcher,
                 int number, std::size_t front_bytes)
    : layout_(activity.layout),
      activity_(activity),
      slots_(activity_, node, shared_traffic_, number,
             SizesFor(layout_, node, network, front_bytes)),
      peers_(activity_, node, slots_, shared_traffic_),
      on_node_(peers_) {
  if (network == nullptr) return;
  link_.emplace(activity_, *network, *matcher, mpi_traffic_);
  if (layout_.node_count() == 1) return;
  hierarchical_.emplace(peers_, *network, *link_);
  all_to_all_.emplace(peers_, on_node_, *link_, *network, hierarchical_->first_leader(),
                      Hierarchical::ChunkBytes(layout_, network->tuning));
}

// `work` says whether it counts as traffic.
template <typename Work>
void Channel::Perform(const Task& task, const Work& work) {
  static_cast<Task&>(activity_) = task;
  const Totals shared_before = shared_traffic_.totals();
  const Totals mpi_before = mpi_traffic_.totals();
  slots_.BeginCall();
  const bool counts = work();
  slots_.EndCall();
  if (hierarchical_ && hierarchical_->first_leader()) hierarchical_->first_leader()->EndCall();
  shared_traffic_.EndCall(shared_before, counts);
  mpi_traffic_.EndCall(mpi_before, counts);
}

// The counters are of the script's own calls.
void Channel::Run(const Call& call, const Task& task) {
  Perform(task, [&] {
    Dispatch(call);
    if (call.type == Type::kRunDigest)
      return reinterpret_cast<const RunDigest*>(call.recv)->has_result();
    return task.match_key != kPairing;
  });
}

void Channel::AwaitMembers(const Task& task) {
  std::byte any{};
  const Call call{{Kind::kAllReduce, Type::kUint8, Op::kMax, sizeof any}, &any, &any};
  Perform(task, [&] {
    Dispatch(call);
    return false;
  });
}

void Channel::Dispatch(const Call& call) {
  if (call.kind == Kind::kPermute) return Permute(call);
  if (call.kind == Kind::kRagged) {
    return ExchangePieces(call, peers_, link_ ? &*link_ : nullptr,
                          [this](const Call& all_to_all) { Dispatch(all_to_all); });
  }
  if (call.kind == Kind::kAllToAll) {
    if (size() == 1) return Copy(call.recvs[0], call.sends[0], call.bytes);
    return all_to_all_ ? all_to_all_->Run(call) : on_node_.Run(call);
  }
  if (size() == 1) return Copy(call.recv, call.send, call.bytes);
  const ExactFloatMode exact;
  if (!hierarchical_) return on_node_.Run(call);
  if (call.kind == Kind::kAllReduce) return hierarchical_->AllReduce(call);
  if (call.kind == Kind::kReduceScatter) return hierarchical_->ReduceScatter(call);
  hierarchical_->AllGather(call);
}

// Blocks for other nodes go straight to their device while the local ones move.
void Channel::Permute(const Call& call) {
  for (std::size_t i = 0; i < call.target_count; ++i) {
    const int target = static_cast<int>(call.targets[i]);
    if (!layout_.IsLocal(target)) link_->Send(target, call.send, call.bytes);
  }
  if (call.source == kNobody) {
    std::fill_n(call.recv, call.bytes, std::byte{0});
  } else if (call.source == layout_.me) {
    Copy(call.recv, call.send, call.bytes);
  } else if (!layout_.IsLocal(call.source)) {
    link_->Receive(call.source, call.recv, call.bytes);
  }
  if (slots_.size() > 1) on_node_.Run(call);
  if (link_) link_->Finish();
}

void Channel::Exchange(const Call& call, const Task& task) {
  Perform(task, [&] {
    for (std::size_t i = 0; i < call.target_count; ++i) {
      link_->Send(static_cast<int>(call.targets[i]), call.send, call.bytes);
    }
    if (call.source != kNobody) link_->Receive(call.source, call.recv, call.bytes);
    link_->Finish();
    return true;
  });
}

}  // namespace jaxmpi
