#include "xla_overlay/group/lane.h"

#include <algorithm>

namespace jaxmpi {
namespace {

std::size_t StageBytes(const Layout& layout) {
  return layout.node_count() > 1 ? Hierarchical::ChunkBytes(layout) : 0;
}

}  // namespace

Lane::Lane(const Activity& activity, Node& node, Network* network, Mailbox* mailbox, int number,
           std::size_t front_bytes)
    : layout_(activity.layout),
      activity_(activity),
      slots_(activity_, node, shared_traffic_, number,
             {front_bytes, std::max(Staged::ChunkBytes(node, layout_), StageBytes(layout_)),
              Hierarchical::kStages * StageBytes(layout_)}),
      node_(node),
      on_node_(activity_, node_, slots_, shared_traffic_) {
  if (network == nullptr) return;
  link_.emplace(activity_, *network, *mailbox, mpi_traffic_);
  if (layout_.node_count() == 1) return;
  hierarchical_.emplace(layout_, node_, slots_, *network, *link_, shared_traffic_);
}

template <typename Work>
void Lane::Perform(const Task& task, const Work& work) {
  static_cast<Task&>(activity_) = task;
  const Totals shared_before = shared_traffic_.totals();
  const Totals mpi_before = mpi_traffic_.totals();
  slots_.BeginCall();
  work();
  // The counters are of the script's own calls.
  shared_traffic_.EndCall(shared_before, /*counts=*/!task.run.is_introduction());
  mpi_traffic_.EndCall(mpi_before, /*counts=*/!task.run.is_introduction());
}

void Lane::Run(const Call& call, const Task& task) {
  Perform(task, [&] { Dispatch(call); });
}

void Lane::Dispatch(const Call& call) {
  if (call.kind == Kind::kAllToAll) return AllToAll(call);
  if (call.kind == Kind::kPermute) return Permute(call);
  if (size() == 1) return Copy(call.recv, call.send, call.bytes);
  const ExactFloatMode exact;
  if (!hierarchical_) return on_node_.Run(call);
  if (call.kind == Kind::kAllReduce) return hierarchical_->AllReduce(call);
  if (call.kind == Kind::kReduceScatter) return hierarchical_->ReduceScatter(call);
  hierarchical_->AllGather(call);
}

// Here and in a permute no block is combined or repeated, so passing through a leader would only
// add copies: blocks for other nodes go straight to their device while the local ones move.
void Lane::AllToAll(const Call& call) {
  const int me = layout_.me;
  for (int distance = 1; hierarchical_ && distance < size(); ++distance) {
    const int target = (me + distance) % size();
    if (!layout_.IsLocal(target)) link_->Send(target, call.sends[target], call.bytes);
  }
  for (int distance = 1; hierarchical_ && distance < size(); ++distance) {
    const int source = (me + size() - distance) % size();
    if (!layout_.IsLocal(source)) link_->Receive(source, call.recvs[source], call.bytes);
  }
  if (slots_.size() > 1) {
    on_node_.Run(call);
  } else {
    const Copier output = node_.OutputCopier(2 * call.bytes * size());
    output(call.recvs[me], call.sends[me], call.bytes);
  }
  if (link_) link_->Finish();
}

void Lane::Permute(const Call& call) {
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

void Lane::Exchange(const Call& call, const Task& task) {
  Perform(task, [&] {
    for (std::size_t i = 0; i < call.target_count; ++i) {
      link_->Send(static_cast<int>(call.targets[i]), call.send, call.bytes);
    }
    if (call.source != kNobody) link_->Receive(call.source, call.recv, call.bytes);
    link_->Finish();
  });
}

}  // namespace jaxmpi
