#include "xla_overlay/shm/node_collectives.h"

#include "xla_overlay/shm/permute.h"
#include "xla_overlay/shm/tree_all_reduce.h"

namespace jaxmpi {
namespace {

template <typename Way>
void RunIn(Way& way, const Call& call) {
  switch (call.kind) {
    case Kind::kAllReduce: return way.AllReduce(call);
    case Kind::kReduceScatter: return way.ReduceScatter(call);
    case Kind::kAllGather: return way.AllGather(call);
    case Kind::kAllToAll: return way.AllToAll(call);
    case Kind::kPermute:
    case Kind::kRagged:
    case Kind::kScalapack: return;
  }
}

float CostOf(Seconds took, const Call& call) {
  return static_cast<float>(took.count()) / static_cast<float>(call.bytes);
}

}  // namespace

bool NodeCollectives::MayGoDirect(const Call& call) const {
  const NodeTuning& tuning = peers_.node.tuning;
  const bool is_all_reduce = call.kind == Kind::kAllReduce;
  if (tuning.direct_reads == Use::kOff || call.bytes == 0 ||
      (is_all_reduce && tuning.all_reduce == NodeAllReduce::kWhole) ||
      !(peers_.one_process || peers_.node.single_copy)) {
    return false;
  }
  if (tuning.direct_reads == Use::kOn) return true;
  if (peers_.one_process) return call.bytes >= tuning.least_direct_bytes_in_process;
  const std::size_t read = is_all_reduce ? call.bytes / peers_.size : call.bytes;
  return read >= tuning.least_direct_bytes_between_processes;
}

// Null if a call that may go direct always does.
Chooser* NodeCollectives::ChooserFor(const Call& call) {
  if (peers_.one_process || peers_.node.tuning.direct_reads == Use::kOn) return nullptr;
  return &choosers_[{call.kind, __builtin_clzl(call.bytes)}];
}

void NodeCollectives::Permute(const Call& call) {
  const bool may_go_direct = MayGoDirect(call);
  Chooser* chooser = may_go_direct ? ChooserFor(call) : nullptr;
  const Seconds took = PermuteOnNode(peers_, call, staged_.chunk_bytes(), may_go_direct,
                                     chooser != nullptr ? chooser->Pick() : may_go_direct);
  if (chooser != nullptr) chooser->Record(CostOf(took, call));
}

void NodeCollectives::Run(const Call& call) {
  if (call.kind == Kind::kPermute) return Permute(call);
  if (call.piece_bytes != 0) return staged_.AllToAllOfPieces(call);
  const NodeTuning& tuning = peers_.node.tuning;
  if (call.kind == Kind::kAllReduce && tuning.ReducesInTree(call.bytes) &&
      (tuning.UsesTree(peers_.size) || tuning.all_reduce == NodeAllReduce::kTree)) {
    return AllReduceInTree(peers_, call, staged_.chunk_bytes(), [](std::byte*, std::size_t) {});
  }
  if (!MayGoDirect(call)) return RunIn(staged_, call);

  // The first member chooses for all, in the step that shares the addresses.
  Chooser* chooser = peers_.me == 0 ? ChooserFor(call) : nullptr;
  direct_.ShareAddresses(call, static_cast<int>(chooser == nullptr || chooser->Pick()));
  const Seconds start = Now();
  peers_.slots.Note(0) != 0 ? RunIn(direct_, call) : RunIn(staged_, call);
  if (chooser != nullptr) chooser->Record(CostOf(Now() - start, call));
}

}  // namespace jaxmpi
