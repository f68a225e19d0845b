#include "xla_overlay/group/member.h"

#include <algorithm>
#include <iterator>

#include "xla_overlay/base/error.h"
#include "xla_overlay/group/fusion.h"
#include "xla_overlay/group/ragged.h"
#include "xla_overlay/group/widened.h"

namespace jaxmpi {
namespace {

// In a long call, waits for a late member look like waits for the next chunk. So for a profile
// the members first meet, which costs little beside moving this much.
constexpr std::size_t kLeastBytesToMeetFirst = 1 << 18;

std::size_t LargerBuffer(const Call& call, std::size_t members) {
  return call.bytes * std::max(BlocksGiven(call.kind, members), BlocksTaken(call.kind, members));
}

}  // namespace

Member::Member(const Surroundings& around, const std::vector<Device>& devices, int index)
    : around_(around),
      layout_(around.roster.processes, devices, index),
      lanes_(layout_, around.node.tuning, LaneAt(0).front()) {
  if (layout_.node_count() > 1 && !mailbox_) Throw("a group that spans nodes needs an MPI library");
}

Activity Member::ActivityOf(const Task& task) const {
  return {task, around_.roster, around_.limits, around_.attendance, layout_};
}

// Only the thread that holds a lane asks for it.
Lane& Member::LaneAt(int number) {
  if (made_[number]) return *made_[number];
  const std::lock_guard<std::mutex> lock(mutex_);
  Network* const network = around_.network;
  if (network != nullptr && !mailbox_) mailbox_.emplace(layout_, *network);
  made_[number] =
      std::make_unique<Lane>(ActivityOf({}), around_.node, network, mailbox_ ? &*mailbox_ : nullptr,
                             number, number == 0 ? Lanes::SharedBytes(layout_) : 0);
  return *made_[number];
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
void Member::Recording(const Call& call, Task& task, const Work& work) {
  const bool looks_on =
      call.kind == Kind::kPermute && call.source == kNobody && call.target_count == 0;
  if (around_.recorder == nullptr || looks_on) return work();
  Seconds waiting{};
  task.waiting = &waiting;
  const Seconds start = Now();
  work();
  task.waiting = nullptr;
  const bool is_call = !task.run.is_introduction();
  const Recorder::Event event{start.count(), (Now() - start).count(), waiting.count(),
                              is_call ? LargerBuffer(call, size()) : 0, 0};
  around_.recorder->Add(Site::Of(task, layout_), event, is_call,
                        shares_core_with_computing != nullptr && *shares_core_with_computing);
}

void Member::PerformInLane(const Call& call, Task task) {
  try {
    Recording(call, task, [&] {
      int number = lanes_.Try(task.run);
      if (number == Lanes::kNone) {
        Activity activity = ActivityOf(task);
        number = lanes_.Enter(activity);
      }
      Lane& lane = LaneAt(number);
      if (task.waiting != nullptr && call.kind != Kind::kPermute &&
          LargerBuffer(call, size()) >= kLeastBytesToMeetFirst) {
        lane.AwaitMembers(task);
        task.waiting = nullptr;
      }
      lane.Run(call, task);
      lanes_.Leave(number, lane.met_all());
    });
  } catch (...) {
    broken_ = true;
    throw;
  }
}

Differences Member::Meet(const Run& run, const Call& call) {
  if (run.program == nullptr) return {};
  const Acquaintance* last = last_met_.load(std::memory_order_acquire);
  if (last != nullptr && last->program == run.program) return last->differences;

  std::unique_lock<std::mutex> lock(mutex_);
  Acquaintance& met = acquaintances_[run.program];
  lock.unlock();
  const std::lock_guard<std::mutex> introducing(met.introduction);
  if (!met.is_introduced) {
    Task task{call, Run(*run.program, 0), 0, call, run.ticket.run};
    met.program = run.program;
    met.differences = Introduce(ActivityOf(task), [&](const Call& own) {
      task.signature = static_cast<const Signature&>(own);
      PerformInLane(own, task);
    });
    met.is_introduced = true;
  }
  last_met_.store(&met, std::memory_order_release);
  return met.differences;
}

void Member::Perform(const Call& call, const Run& run, double deadline_seconds) {
  if (IsCarrier(call)) return Perform(RaggedCallOf(call, size()), run, deadline_seconds);
  Check(call);
  if (Meet(run, call).narrowed && call.type == Type::kBfloat16) {
    const Widened wide(call, size());
    PerformInLane(wide.call(), {wide.call(), run, deadline_seconds, call, run.ticket.run});
    wide.Deliver();
  } else {
    PerformInLane(call, {call, run, deadline_seconds, call, run.ticket.run});
  }
  if (unmet_allocation != 0) unmet_allocation = 0;
}

// A reduce-scatter moves half the bytes. The rest of the result stays as it was.
Call Member::OnlyWhatIsRead(const Call& all_reduce, const ProgramFacts& facts) const {
  if (facts.scattered.empty() || all_reduce.fused != 0 || IsCarrier(all_reduce)) return all_reduce;
  const auto found = facts.scattered.find(all_reduce.bytes / Width(all_reduce.type));
  if (found == facts.scattered.end() || found->second != size()) return all_reduce;
  Call scatter = all_reduce;
  scatter.kind = Kind::kReduceScatter;
  scatter.bytes /= size();
  scatter.recv += index() * scatter.bytes;
  return scatter;
}

void Member::PerformTogether(const std::vector<Call>& arrays, const Run& run) {
  if (std::any_of(arrays.begin(), arrays.end(), IsPlaceholder)) {
    std::vector<Call> real;
    std::remove_copy_if(arrays.begin(), arrays.end(), std::back_inserter(real), IsPlaceholder);
    if (!real.empty()) PerformTogether(real, run);
    return;
  }
  const Tuning& tuning = around_.tuning;
  const Call& first = arrays.front();
  const Differences differences = Meet(run, IsCarrier(first) ? RaggedCallOf(first, size()) : first);
  const bool may_scatter = run.program && !differences.scattered && !differences.narrowed;
  const auto perform = [&](const Call& call) {
    Perform(may_scatter ? OnlyWhatIsRead(call, run.program->facts) : call, run);
  };
  // Members whose programs differ so would fill their buckets differently.
  if (arrays.size() == 1 || !tuning.fusion || differences.narrowed || differences.combined) {
    for (const Call& array : arrays) perform(array);
    return;
  }
  const std::size_t largest = layout_.node_count() == 1 ? tuning.most_bytes_fused_on_node
                                                        : tuning.most_bytes_fused_between_nodes;
  PerformFused(arrays, largest, tuning.bucket_bytes, perform);
}

void Member::Exchange(const Call& call, const Run& run) {
  const std::lock_guard<std::mutex> lock(exchanging_);
  Check(call);
  Task task{call, run, 0, call, run.ticket.run};
  Recording(call, task, [&] { LaneAt(kExchangeLane).Exchange(call, task); });
}

Totals Member::Sum(const Traffic& (Lane::*traffic)() const) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Totals totals;
  if (traffic == &Lane::shared_traffic) totals.flags = lanes_.flags_polled();
  for (const auto& lane : made_) {
    if (lane) totals += (*lane.*traffic)().totals();
  }
  return totals;
}

std::size_t Member::programs_met() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return acquaintances_.size();
}

}  // namespace jaxmpi
