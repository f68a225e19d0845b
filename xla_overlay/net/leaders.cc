#include "xla_overlay/net/leaders.h"

#include <algorithm>

namespace jaxmpi {

Leaders::Leaders(const Layout& layout, Network& network, Link& link)
    : network_(network),
      layout_(layout),
      link_(link),
      size_(static_cast<int>(layout_.node_count())),
      me_(layout_.node[layout_.me]),
      halvings_{size_},
      cuts_(size_ + 1),
      inputs_(size_) {
  while (halvings_.back() > 1) halvings_.push_back((halvings_.back() + 1) / 2);
}

std::byte* Leaders::Scratch(std::size_t bytes) {
  if (scratch_.size() < bytes) scratch_.resize(bytes);
  return scratch_.data();
}

// Parts that wrap around the end of the buffer make two runs.
template <typename Visit>
void Leaders::ForEachRun(int first_part, int parts, const Visit& visit) const {
  const int first = first_part % size_;
  const int end = std::min(first + parts, size_);
  visit(cuts_[first], cuts_[end] - cuts_[first]);
  if (first + parts > size_) visit(0, cuts_[first + parts - size_]);
}

void Leaders::CutByMembers(std::size_t block_bytes) {
  for (int node = 0; node <= size_; ++node) cuts_[node] = layout_.node_start[node] * block_bytes;
}

// A leader holds partial results for the parts from its own on, and halves them in each step.
void Leaders::ReduceParts(const std::byte* in, std::byte* out, Reducer reduce) {
  std::byte* scratch = Scratch(cuts_[size_]);
  for (std::size_t step = 1; step < halvings_.size(); ++step, in = out) {
    const int kept = halvings_[step];
    const int moved = halvings_[step - 1] - kept;
    ForEachRun(me_ + kept, moved, [&](std::size_t at, std::size_t bytes) {
      link_.Send(LeaderAt(kept), in + at, bytes);
    });
    ForEachRun(me_, moved, [&](std::size_t at, std::size_t bytes) {
      link_.Receive(LeaderAt(-kept), scratch + at, bytes);
    });
    link_.Finish();
    ForEachRun(me_, moved, [&](std::size_t at, std::size_t bytes) {
      const std::byte* inputs[] = {in + at, scratch + at};
      reduce(out + at, inputs, 2, bytes);
    });
    ForEachRun(me_ + moved, kept - moved,
               [&](std::size_t at, std::size_t bytes) { Copy(out + at, in + at, bytes); });
  }
}

void Leaders::GatherParts(std::byte* data) {
  for (std::size_t step = halvings_.size() - 1; step > 0; --step) {
    const int held = halvings_[step];
    const int moved = halvings_[step - 1] - held;
    ForEachRun(me_, moved, [&](std::size_t at, std::size_t bytes) {
      link_.Send(LeaderAt(-held), data + at, bytes);
    });
    ForEachRun(me_ + held, moved, [&](std::size_t at, std::size_t bytes) {
      link_.Receive(LeaderAt(held), data + at, bytes);
    });
    link_.Finish();
  }
}

// The library's own all-reduce brings a site's tuning and offload. Its max and min lose NaN and
// some of its narrow sums saturate, so it gets wide sums only. Collectives on one communicator
// must come in one order, so only one group may use it: all devices, in the job's order.
std::optional<mpi::Number> Leaders::LibraryNumber(Type type, Op op) const {
  const bool whole_job = layout_.ascending && layout_.size() == network_.device_count;
  if (!network_.leaders_comm || !whole_job || op != Op::kSum) return std::nullopt;
  switch (type) {
    case Type::kInt32:
    case Type::kUint32: return mpi::Number::kInt32;
    case Type::kInt64:
    case Type::kUint64: return mpi::Number::kInt64;
    case Type::kFloat32: return mpi::Number::kFloat;
    case Type::kFloat64: return mpi::Number::kDouble;
    default: return std::nullopt;
  }
}

// The library checks nothing, spins and cannot time out. So the leaders enter it only once they
// know that all are in this call, and that no other thread of theirs is in the library. A small sum
// is over in the time that this takes.
bool Leaders::SumInLibrary(const std::byte* in, std::byte* out, std::size_t bytes, Type type,
                           Op op) {
  const auto number = LibraryNumber(type, op);
  if (!number || bytes <= network_.tuning.most_bytes_gathered_whole) return false;
  const std::unique_lock<std::mutex> turn(network_.leaders_comm_turn, std::try_to_lock);
  auto all_have_turn = static_cast<std::byte>(turn.owns_lock());
  GatherAndReduce(&all_have_turn, &all_have_turn, 1, BestKernels().reducer(Type::kUint8, Op::kMin));
  if (all_have_turn == std::byte{0}) return false;
  network_.library.Sum(in, out, static_cast<int>(bytes / Width(type)), *number,
                       *network_.leaders_comm);
  link_.Count(2 * bytes);
  return true;
}

void Leaders::GatherAndReduce(const std::byte* in, std::byte* out, std::size_t bytes,
                              Reducer reduce) {
  std::byte* all = Scratch(bytes * size_);
  for (int node = 0; node <= size_; ++node) cuts_[node] = node * bytes;
  for (int node = 0; node < size_; ++node) inputs_[node] = all + cuts_[node];
  Copy(all + cuts_[me_], in, bytes);
  GatherParts(all);
  reduce(out, inputs_.data(), size_, bytes);
}

void Leaders::AllReduce(const std::byte* in, std::byte* out, std::size_t bytes, Type type, Op op) {
  if (bytes == 0 || SumInLibrary(in, out, bytes, type, op)) return;
  const Reducer reduce = BestKernels().reducer(type, op);
  if (bytes * size_ <= network_.tuning.most_bytes_gathered_whole) {
    return GatherAndReduce(in, out, bytes, reduce);
  }
  const std::size_t part = RoundUp(DivideUp(bytes, size_), kCacheLine);
  for (int node = 0; node <= size_; ++node) cuts_[node] = std::min(bytes, node * part);
  ReduceParts(in, out, reduce);
  GatherParts(out);
}

void Leaders::ReduceScatter(std::byte* data, std::size_t block_bytes, Reducer reduce) {
  CutByMembers(block_bytes);
  ReduceParts(data, data, reduce);
}

void Leaders::AllGather(std::byte* data, std::size_t block_bytes) {
  CutByMembers(block_bytes);
  GatherParts(data);
}

void Leaders::ReduceScatterDirectly(const Call& call, std::size_t offset, std::size_t bytes) {
  std::byte* scratch = Scratch(bytes * (size_ - 1));
  for (int distance = 1; distance < size_; ++distance) {
    link_.Send(LeaderAt(distance), call.send + LeaderAt(distance) * call.bytes + offset, bytes);
  }
  for (int distance = 1; distance < size_; ++distance, scratch += bytes) {
    link_.Receive(LeaderAt(-distance), scratch, bytes);
    inputs_[LeaderAt(-distance)] = scratch;
  }
  link_.Finish();
  inputs_[me_] = call.send + me_ * call.bytes + offset;
  BestKernels().reducer(call.type, call.op)(call.recv + offset, inputs_.data(), size_, bytes);
}

void Leaders::AllGatherDirectly(const Call& call, Copier output) {
  for (int distance = 1; distance < size_; ++distance) {
    link_.Send(LeaderAt(distance), call.send, call.bytes);
  }
  for (int distance = 1; distance < size_; ++distance) {
    link_.Receive(LeaderAt(-distance), call.recv + LeaderAt(-distance) * call.bytes, call.bytes);
  }
  output(call.recv + layout_.me * call.bytes, call.send, call.bytes);
  link_.Finish();
}

}  // namespace jaxmpi
