#include "xla_overlay/shm/node_collectives.h"

#include <chrono>

namespace jaxmpi {
namespace {

template <typename Way>
void RunIn(Way& way, const Call& call) {
  switch (call.kind) {
    case Kind::kAllReduce: return way.AllReduce(call);
    case Kind::kReduceScatter: return way.ReduceScatter(call);
    case Kind::kAllGather: return way.AllGather(call);
    case Kind::kAllToAll: return way.AllToAll(call);
    case Kind::kPermute: return way.Permute(call);
  }
}

}  // namespace

bool NodeCollectives::MayGoDirect(const Call& call) const {
  const NodeTuning& tuning = peers_.node.tuning;
  if (peers_.one_process) return call.bytes >= tuning.least_direct_bytes_in_process;
  const std::size_t read = call.kind == Kind::kAllReduce ? call.bytes / peers_.size : call.bytes;
  return peers_.node.single_copy && read >= tuning.least_direct_bytes_between_processes;
}

void NodeCollectives::Run(const Call& call) {
  if (!MayGoDirect(call)) return RunIn(staged_, call);

  // The first member chooses for all, in the step that shares the addresses.
  Chooser* chooser = nullptr;
  if (peers_.me == 0 && !peers_.one_process) {
    chooser = &choosers_[{call.kind, __builtin_clzl(call.bytes)}];
  }
  direct_.ShareAddresses(call, static_cast<int>(chooser == nullptr || chooser->Pick()));
  const bool direct = peers_.slots.Note(0) != 0;
  const auto start = std::chrono::steady_clock::now();
  direct ? RunIn(direct_, call) : RunIn(staged_, call);
  if (chooser == nullptr) return;
  const std::chrono::duration<float> took = std::chrono::steady_clock::now() - start;
  chooser->Record(direct, took.count() / static_cast<float>(call.bytes));
}

}  // namespace jaxmpi
