#include "xla_overlay/net/leaders.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

namespace jaxmpi {
namespace {

// The library's max and min lose NaN and some of its narrow sums saturate.
std::optional<mpi::Number> LibraryNumber(Type type, Op op) {
  if (op != Op::kSum) return std::nullopt;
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

}  // namespace

// They bring a site's tuning and offload. Collectives on one communicator must come in one order,
// so only one group may use them: all devices, in order. A smaller one would also need a
// communicator, by a call that hangs if a rank is missing.
bool LibraryCanServe(const Layout& layout, const Network& network) {
  return network.leaders_comm && layout.ascending && layout.size() == network.device_count;
}

NetworkAllReduce PickAllReduce(const Layout& layout, const Network& network, std::size_t bytes,
                               Type type, Op op) {
  using Algorithm = NetworkAllReduce;
  const NetworkTuning& tuning = network.tuning;
  const std::size_t nodes = layout.node_count();
  const bool library_can = LibraryCanServe(layout, network) && LibraryNumber(type, op);
  if (tuning.all_reduce != Algorithm::kAuto &&
      (tuning.all_reduce != Algorithm::kLibrary || library_can)) {
    return tuning.all_reduce;
  }
  if (nodes == 2 && bytes <= tuning.most_bytes_doubled_by_two) return Algorithm::kDoubling;
  if (bytes * nodes <= tuning.most_bytes_gathered) return Algorithm::kGather;
  if (nodes > 2 && bytes <= tuning.most_bytes_doubled) return Algorithm::kDoubling;
  if (library_can && tuning.library_all_reduce && bytes <= tuning.most_bytes_in_library)
    return Algorithm::kLibrary;
  return Algorithm::kHalving;
}

Leaders::Leaders(const Layout& layout, std::vector<int> members, Network& network, Link& link)
    : network_(network),
      layout_(layout),
      link_(link),
      members_(std::move(members)),
      size_(static_cast<int>(members_.size())),
      me_(layout_.node[layout_.me]),
      circulant_(members_, me_, link),
      inputs_(size_) {}

std::byte* Leaders::Scratch(std::size_t bytes) {
  if (scratch_.size() < bytes) scratch_.resize(bytes);
  return scratch_.data();
}

// The library checks nothing, spins and cannot time out. So the leaders enter it only once they
// know that all are in this call, and that no other thread of theirs is in the library.
bool Leaders::HaveLibraryTurn() {
  if (!library_turn_) {
    std::unique_lock<std::mutex> turn(network_.leaders_comm_turn, std::try_to_lock);
    auto all_have_it = static_cast<std::byte>(turn.owns_lock());
    GatherAndReduce(&all_have_it, &all_have_it, 1, BestKernels().reducer(Type::kUint8, Op::kMin));
    if (turn && all_have_it == std::byte{0}) turn.unlock();
    library_turn_ = std::move(turn);
  }
  return library_turn_->owns_lock();
}

void Leaders::GatherAndReduce(const std::byte* in, std::byte* out, std::size_t bytes,
                              Reducer reduce) {
  const std::size_t piece = RoundUp(DivideUp(network_.tuning.chunk_bytes, size_), kCacheLine);
  ForEachChunk(bytes, piece, [&](std::size_t at, std::size_t size) {
    std::byte* all = Scratch(size * size_);
    for (int node = 0; node < size_; ++node) inputs_[node] = all + node * size;
    Copy(all + me_ * size, in + at, size);
    circulant_.Start(Circulant::Goal::kAllGather, all, all, nullptr,
                     [&](int node) { return node * size; });
    circulant_.FinishOldest();
    reduce(out + at, inputs_.data(), size_, size);
  });
}

// Nodes past the largest power of two hand their data to a partner, and get the result from it.
// Both ends of a pair combine in the same order, so that they get the same bits.
void Leaders::ReduceByDoubling(const std::byte* in, std::byte* out, std::size_t bytes,
                               Reducer reduce) {
  int paired = 1;
  while (2 * paired <= size_) paired *= 2;
  if (me_ >= paired) {
    link_.Send(members_[me_ - paired], in, bytes);
    link_.Finish();
    link_.Receive(members_[me_ - paired], out, bytes);
    return link_.Finish();
  }
  std::byte* theirs = Scratch(bytes);
  const auto combine_with = [&](int node) {
    link_.Receive(members_[node], theirs, bytes);
    link_.Finish();
    const std::byte* inputs[] = {node < me_ ? theirs : in, node < me_ ? in : theirs};
    reduce(out, inputs, 2, bytes);
    in = out;
  };
  const bool has_partner = me_ + paired < size_;
  if (has_partner) combine_with(me_ + paired);
  for (int bit = 1; bit < paired; bit *= 2) {
    link_.Send(members_[me_ ^ bit], in, bytes);
    combine_with(me_ ^ bit);
  }
  if (has_partner) link_.Send(members_[me_ + paired], out, bytes);
  link_.Finish();
}

void Leaders::StartAllReduce(NetworkAllReduce algorithm, const std::byte* in, std::byte* out,
                             std::size_t bytes, Type type, Op op) {
  const Reducer reduce = BestKernels().reducer(type, op);
  if (algorithm == NetworkAllReduce::kGather) return GatherAndReduce(in, out, bytes, reduce);
  if (algorithm == NetworkAllReduce::kDoubling) return ReduceByDoubling(in, out, bytes, reduce);
  if (const auto number = LibraryNumber(type, op); algorithm == NetworkAllReduce::kLibrary &&
                                                   number && network_.leaders_comm &&
                                                   HaveLibraryTurn()) {
    const auto count = static_cast<int>(bytes / Width(type));
    if (count != 0) network_.library.Sum(in, out, count, *number, *network_.leaders_comm);
    return link_.Count(2 * bytes);
  }
  circulant_.Start(Circulant::Goal::kAllReduce, in, out, reduce,
                   [&](int node) { return Part(bytes, size_, node).offset; });
}

bool Leaders::UsesLibrary(bool is_wanted, std::size_t block_bytes) {
  const bool fits = block_bytes * layout_.size() <= std::numeric_limits<int>::max();
  return is_wanted && fits && LibraryCanServe(layout_, network_) && HaveLibraryTurn();
}

void Leaders::CountForEachNode(std::size_t each_member) {
  counts_.resize(size_);
  starts_.resize(size_);
  for (int node = 0; node < size_; ++node) {
    counts_[node] = static_cast<int>(each_member * layout_.CountOn(node));
    starts_[node] = static_cast<int>(each_member * layout_.node_start[node]);
  }
}

void Leaders::AllToAll(const std::byte* in, std::byte* out, std::size_t block_bytes) {
  if (UsesLibrary(true, block_bytes / layout_.CountOn(me_) * layout_.most_on_node)) {
    CountForEachNode(block_bytes);
    counts_[me_] = 0;
    network_.library.AllToAll(in, out, counts_.data(), starts_.data(), *network_.leaders_comm);
    return link_.Count(2 * block_bytes * (layout_.size() - layout_.CountOn(me_)));
  }
  for (int distance = 1; distance < size_; ++distance) {
    const int source = (me_ + size_ - distance) % size_, target = (me_ + distance) % size_;
    link_.Receive(members_[source], out + block_bytes * layout_.node_start[source],
                  block_bytes * layout_.CountOn(source));
    link_.Send(members_[target], in + block_bytes * layout_.node_start[target],
               block_bytes * layout_.CountOn(target));
    link_.EndStepWithinWindow();
  }
  link_.Finish();
}

void Leaders::StartReduceScatter(std::byte* data, std::size_t block_bytes, Type type, Op op) {
  const auto number = LibraryNumber(type, op);
  if (number && UsesLibrary(network_.tuning.reduce_scatter_in_library, block_bytes)) {
    CountForEachNode(block_bytes / Width(type));
    network_.library.SumAndScatter(data, counts_.data(), *number, *network_.leaders_comm);
    std::memmove(data + starts_[me_] * Width(type), data, counts_[me_] * Width(type));
    return link_.Count(block_bytes * layout_.size());
  }
  const Reducer reduce = BestKernels().reducer(type, op);
  circulant_.Start(Circulant::Goal::kReduceScatter, data, data, reduce,
                   [&](int node) { return layout_.node_start[node] * block_bytes; });
}

void Leaders::StartAllGather(std::byte* data, std::size_t block_bytes) {
  if (UsesLibrary(network_.tuning.all_gather_in_library, block_bytes)) {
    CountForEachNode(block_bytes);
    network_.library.AllGather(data, counts_.data(), starts_.data(), *network_.leaders_comm);
    return link_.Count(block_bytes * layout_.size());
  }
  circulant_.Start(Circulant::Goal::kAllGather, data, data, nullptr,
                   [&](int node) { return layout_.node_start[node] * block_bytes; });
}

void Leaders::ReduceScatterDirectly(const Call& call, std::size_t offset, std::size_t bytes) {
  std::byte* scratch = Scratch(bytes * (size_ - 1));
  for (int distance = 1; distance < size_; ++distance) {
    link_.Send(MemberAt(distance), call.send + MemberAt(distance) * call.bytes + offset, bytes);
  }
  for (int distance = 1; distance < size_; ++distance, scratch += bytes) {
    link_.Receive(MemberAt(-distance), scratch, bytes);
    inputs_[MemberAt(-distance)] = scratch;
  }
  link_.Finish();
  inputs_[me_] = call.send + me_ * call.bytes + offset;
  BestKernels().reducer(call.type, call.op)(call.recv + offset, inputs_.data(), size_, bytes);
}

void Leaders::AllGatherDirectly(const Call& call, Copier output) {
  // A long copy after the sends would keep this member from taking the others' envelopes.
  const bool copies_first = call.bytes > network_.tuning.most_bytes_enclosed;
  std::byte* own = call.recv + layout_.me * call.bytes;
  if (copies_first) output(own, call.send, call.bytes);
  for (int distance = 1; distance < size_; ++distance) {
    link_.Send(MemberAt(distance), call.send, call.bytes);
    link_.Receive(MemberAt(-distance), call.recv + MemberAt(-distance) * call.bytes, call.bytes);
  }
  if (!copies_first) output(own, call.send, call.bytes);
  link_.Finish();
}

}  // namespace jaxmpi
