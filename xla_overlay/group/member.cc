#include "xla_overlay/group/member.h"

#include <algorithm>
#include <string_view>

#include "xla_overlay/base/error.h"
#include "xla_overlay/group/fusion.h"
#include "xla_overlay/group/widened.h"
#include "xla_overlay/kernels/run_digest.h"

namespace jaxmpi {
namespace {

// In a long call, waits for a late member look like waits for the next chunk. So for a profile
// the members first meet, which costs little beside moving this much.
constexpr std::size_t kLeastBytesToMeetFirst = 1 << 18;

// See python/jaxmpi/_jax/operations/broadcast.py.
void FailIfAsked(const Call& call) {
  constexpr std::string_view kMark = "jaxmpi error 1\xff";
  if (call.op != Op::kProduct || call.type != Type::kUint8) return;
  const std::string_view text(reinterpret_cast<const char*>(call.send), call.bytes);
  if (text.substr(0, kMark.size()) == kMark) Throw(text.substr(kMark.size()));
}

std::size_t LargerBuffer(const Call& call, std::size_t members) {
  return call.bytes * std::max(BlocksGiven(call.kind, members), BlocksTaken(call.kind, members));
}

Pairer::Rule RuleFor(const std::vector<Device>& devices, const Tuning& tuning) {
  const auto is_with_first = [&](const Device& each) { return each.process == devices[0].process; };
  if (std::all_of(devices.begin(), devices.end(), is_with_first)) return Pairer::Rule::kLocal;
  return tuning.pairs_by_order ? Pairer::Rule::kOrder : Pairer::Rule::kChecked;
}

}  // namespace

Member::Member(const Surroundings& around, const std::vector<Device>& devices, int index)
    : around_(around),
      layout_(around.roster.processes, devices, index),
      channels_(layout_, around.node.tuning, ChannelAt(0).front()),
      pairer_(RuleFor(devices, around.tuning)) {
  if (layout_.node_count() > 1 && !matcher_) Throw("a group that spans nodes needs an MPI library");
}

Activity Member::ActivityOf(const Task& task) const {
  return {task, around_.roster, around_.limits, around_.monitor, layout_};
}

// Only the thread that holds a channel asks for it.
Channel& Member::ChannelAt(int number) {
  if (made_[number]) return *made_[number];
  const std::lock_guard<std::mutex> lock(mutex_);
  Network* const network = around_.network;
  if (network != nullptr && !matcher_) matcher_.emplace(layout_, *network);
  made_[number] = std::make_unique<Channel>(ActivityOf({}), around_.node, network,
                                            matcher_ ? &*matcher_ : nullptr, number,
                                            number == 0 ? Channels::SharedBytes(layout_) : 0);
  return *made_[number];
}

void Member::Check(const Call& call) const {
  FailIfAsked(call);
  if (Reduces(call.kind) && call.type == Type::kBytes) Throw("cannot reduce raw bytes");
  if (call.bytes % Width(call.type) != 0)
    Throw(call.bytes, " bytes are no whole ", Name(call.type));
  const bool sends_to_others =
      (call.kind == Kind::kAllToAll && call.piece_bytes == 0) || call.kind == Kind::kPermute;
  if (sends_to_others && size() > 1 && call.bytes != 0 && call.send && call.send == call.recv) {
    Throw(Describe(call), " cannot work in place");
  }
  if (call.ragged && (call.ragged->slices == 0 || call.ragged->slices % size() != 0))
    Throw("XLA has split the arrays of a ragged all-to-all. Make all axes of its shard_map manual");
  const auto outside = [&](std::int64_t member) { return member < 0 || member >= size(); };
  if ((call.source != kNobody && outside(call.source)) ||
      std::any_of(call.targets, call.targets + call.target_count, outside)) {
    Throw("a permute names a device outside its group of ", size());
  }
}

// Without a call it only adds the time.
template <typename Work>
void Member::Recording(const Call* call, Task& task, const Work& work) {
  const bool looks_on =
      call && call->kind == Kind::kPermute && call->source == kNobody && call->target_count == 0;
  Seconds waiting{}, start{};
  const bool records = around_.recorder != nullptr && !looks_on;
  if (records) {
    task.waiting = &waiting;
    start = Now();
  }
  if (broken_) Throw("an earlier collective of this group failed");
  try {
    work();
  } catch (...) {
    broken_ = true;
    throw;
  }
  if (!records) return;
  const Recorder::Event event{start.count(), (Now() - start).count(), waiting.count(),
                              call ? LargerBuffer(*call, size()) : 0, 0};
  around_.recorder->Add(Site::Of(task, layout_), event, call != nullptr,
                        shares_core_with_computing != nullptr && *shares_core_with_computing);
}

void Member::RecordScalapack(const Run& run, Seconds start) const {
  if (around_.recorder == nullptr) return;
  const Site site{run.program, Kind::kScalapack, layout_.key.low, layout_.devices[index()].index};
  const Recorder::Event event{start.count(), (Now() - start).count(), 0, 0, 0};
  around_.recorder->Add(site, event, /*is_call=*/true, /*is_overlapped=*/true);
}

void Member::PerformInChannel(const Call& call, Task& task) {
  task.signature = static_cast<const Signature&>(call);
  int number = channels_.Try(task.match_key);
  if (number == Channels::kNone) {
    Activity activity = ActivityOf(task);
    number = channels_.Enter(activity);
  }
  Channel& channel = ChannelAt(number);
  if (task.waiting != nullptr && call.kind != Kind::kPermute &&
      LargerBuffer(call, size()) >= kLeastBytesToMeetFirst) {
    channel.AwaitMembers(task);
    task.waiting = nullptr;
  }
  channel.Run(call, task);
  channels_.Leave(number, channel.met_all());
}

Pairer::Outcome Member::Pair(const Task& task, const Call* piggyback) {
  Activity activity = ActivityOf(task);
  return pairer_.Pair(activity, piggyback, around_.node.tuning.patience.polling,
                      [&](const Call& call, MatchKey match_key) {
                        Task own = task;
                        own.match_key = match_key;
                        PerformInChannel(call, own);
                      });
}

Pairing Member::Meet(const Run& run, const Call& call) {
  if (const std::optional<Pairing> known = pairer_.Find(run)) return *known;
  Task task{call, kNoRun, run, 0, call};
  Pairing pairing;
  Recording(nullptr, task, [&] { pairing = Pair(task, nullptr).pairing; });
  return pairing;
}

void Member::Perform(const Call& call, const Run& run, double deadline_seconds) {
  Check(call);
  Task task{call, kNoRun, run, deadline_seconds, call};
  Recording(&call, task, [&] {
    const std::optional<Pairing> known = pairer_.Find(run);
    const auto [pairing, has_piggybacked] =
        known ? Pairer::Outcome{*known}
              : Pair(task, RunDigest::CanPiggyback(call) ? &call : nullptr);
    task.match_key = pairing.match_key;
    if (has_piggybacked) return;
    if (!pairing.differences.narrowed || call.type != Type::kBfloat16)
      return PerformInChannel(call, task);
    const Widened wide(call, size());
    PerformInChannel(wide.call(), task);
    wide.Deliver();
  });
  if (unmet_allocation != 0) unmet_allocation = 0;
}

// A reduce-scatter moves half the bytes. The rest of the result stays as it was.
Call Member::OnlyWhatIsRead(const Call& all_reduce) const {
  if (!all_reduce.reads_own_block || all_reduce.fused != 0) return all_reduce;
  Call scatter = all_reduce;
  scatter.kind = Kind::kReduceScatter;
  scatter.bytes /= size();
  scatter.recv += index() * scatter.bytes;
  return scatter;
}

void Member::PerformTogether(const std::vector<Call>& arrays, const Run& run) {
  const Tuning& tuning = around_.tuning;
  const Call& first = arrays.front();
  if (arrays.size() == 1 && !first.reads_own_block) return Perform(first, run);
  const Differences differences = Meet(run, first).differences;
  const bool may_scatter = !differences.scattered && !differences.narrowed;
  const auto perform = [&](const Call& call) {
    Perform(may_scatter ? OnlyWhatIsRead(call) : call, run);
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
  Task task{call, kNoRun, run, 0, call};
  Recording(&call, task, [&] { ChannelAt(kExchangeChannel).Exchange(call, task); });
}

Totals Member::Sum(const Traffic& (Channel::*traffic)() const) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Totals totals;
  if (traffic == &Channel::shared_traffic) totals.flags = channels_.flags_polled();
  for (const auto& channel : made_) {
    if (channel) totals += (*channel.*traffic)().totals();
  }
  return totals;
}

}  // namespace jaxmpi
