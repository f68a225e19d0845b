#include "xla_overlay/group/member.h"

#include <algorithm>
#include <cstring>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

std::size_t StageBytes(const Layout& layout) {
  return layout.node_count() > 1 ? Hierarchical::ChunkBytes(layout) : 0;
}

}  // namespace

Member::Member(const Surroundings& around, const std::vector<Device>& devices, int index)
    : layout_(around.roster.processes, devices, index),
      activity_{around.roster, around.limits, around.attendance, layout_, {}},
      slots_(activity_, around.node, shared_traffic_,
             std::max(Staged::ChunkBytes(around.node, layout_), StageBytes(layout_)),
             Hierarchical::kStages * StageBytes(layout_)),
      node_(around.node),
      on_node_(activity_, node_, slots_, shared_traffic_) {
  if (around.network != nullptr) link_.emplace(activity_, *around.network, mpi_traffic_);
  if (layout_.node_count() == 1) return;
  if (!link_) Throw("a group that spans nodes needs an MPI library");
  hierarchical_.emplace(layout_, node_, slots_, *around.network, *link_, shared_traffic_);
}

void Member::Check(const Call& call) const {
  if (broken_) Throw("an earlier collective of this group failed");
  if (Reduces(call.kind) && call.type == Type::kBytes) Throw("cannot reduce raw bytes");
  if (call.bytes % Width(call.type) != 0)
    Throw(call.bytes, " bytes are no whole ", Name(call.type));
  const bool sends_to_others = call.kind == Kind::kAllToAll || call.kind == Kind::kPermute;
  if (sends_to_others && size() > 1 && call.bytes != 0 && call.send && call.send == call.recv) {
    Throw(Describe(call), " cannot work in place");
  }
  const auto outside = [&](std::int64_t member) { return member < 0 || member >= size(); };
  if ((call.source != kNobody && outside(call.source)) ||
      std::any_of(call.targets, call.targets + call.target_count, outside)) {
    Throw("a permute names a device outside its group of ", size());
  }
}

template <typename Work>
void Member::Perform(const Call& call, double deadline_seconds, const Work& work) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Check(call);
  activity_.signature = static_cast<const Signature&>(call);
  activity_.deadline_seconds = deadline_seconds;
  const std::uint64_t shared_before = shared_traffic_.bytes.value();
  const std::uint64_t mpi_before = mpi_traffic_.bytes.value();
  slots_.BeginCall();
  broken_ = true;
  work();
  broken_ = false;
  if (shared_traffic_.bytes.value() != shared_before) shared_traffic_.calls += 1;
  if (mpi_traffic_.bytes.value() != mpi_before) mpi_traffic_.calls += 1;
}

void Member::Run(const Call& call, double deadline_seconds) {
  Perform(call, deadline_seconds, [&] { Dispatch(call); });
}

void Member::Dispatch(const Call& call) {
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
void Member::AllToAll(const Call& call) {
  const int me = index();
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

void Member::Permute(const Call& call) {
  for (std::size_t i = 0; i < call.target_count; ++i) {
    const int target = static_cast<int>(call.targets[i]);
    if (!layout_.IsLocal(target)) link_->Send(target, call.send, call.bytes);
  }
  if (call.source == kNobody) {
    std::fill_n(call.recv, call.bytes, std::byte{0});
  } else if (call.source == index()) {
    Copy(call.recv, call.send, call.bytes);
  } else if (!layout_.IsLocal(call.source)) {
    link_->Receive(call.source, call.recv, call.bytes);
  }
  if (slots_.size() > 1) on_node_.Run(call);
  if (link_) link_->Finish();
}

void Member::Exchange(const Call& call) {
  Perform(call, 0, [&] {
    for (std::size_t i = 0; i < call.target_count; ++i) {
      link_->Send(static_cast<int>(call.targets[i]), call.send, call.bytes);
    }
    if (call.source != kNobody) link_->Receive(call.source, call.recv, call.bytes);
    link_->Finish();
  });
}

}  // namespace jaxmpi
