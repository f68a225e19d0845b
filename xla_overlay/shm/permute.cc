#include "xla_overlay/shm/permute.h"

#include <cstring>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

// What a sender posts with each step.
struct Note {
  static Note From(std::int32_t bits) { return {bits / 2 + Slots::kEveryone, bits % 2 != 0}; }
  std::int32_t bits() const { return (target - Slots::kEveryone) * 2 + static_cast<int>(direct); }

  int target;  // kEveryone stands for several.
  bool direct;
};

bool IsPeer(const Layout& layout, int member) {
  return member != kNobody && member != layout.me && layout.IsLocal(member);
}

int LocalTarget(const Peers& peers, const Call& call) {
  int found = kNobody;
  for (std::size_t i = 0; i < call.target_count; ++i) {
    const int target = static_cast<int>(call.targets[i]);
    if (!IsPeer(peers.layout, target)) continue;
    found = found == kNobody ? peers.layout.LocalIndex(target) : Slots::kEveryone;
    peers.traffic.bytes += call.bytes;
  }
  return found;
}

Note AwaitSource(const Peers& peers, int source) {
  const Note note = Note::From(peers.slots.Await(source));
  if (note.target == peers.me || note.target == Slots::kEveryone) return note;
  Throw("ranks disagree: this one expects a block from rank ", peers.ProcessOf(source).rank,
        ", whose permute sends it none; every rank must pass the same pairs");
}

}  // namespace

Seconds PermuteOnNode(Peers& peers, const Call& call, std::size_t chunk_bytes, bool may_go_direct,
                      bool goes_direct) {
  Slots& slots = peers.slots;
  const auto clock = [&] { return may_go_direct ? Now() : Seconds::zero(); };
  Seconds start = clock();
  const Copier output = peers.node.OutputCopier(2 * call.bytes);
  const int target = LocalTarget(peers, call);
  const Note own{target, goes_direct && target >= 0};
  int source = IsPeer(peers.layout, call.source) ? peers.layout.LocalIndex(call.source) : kNobody;
  if (source != kNobody) peers.traffic.bytes += call.bytes;

  const auto give = [&](std::size_t at) {
    const bool is_staged = target != kNobody && !own.direct;
    const std::size_t bytes = is_staged ? std::min(chunk_bytes, call.bytes - at) : 0;
    return Move{slots.Next(bytes), call.send + at, bytes};
  };
  const Move address{nullptr, reinterpret_cast<const std::byte*>(&call.send), sizeof call.send};
  own.direct ? Copy(slots.Next(address.bytes), address.from, address.bytes)
             : CopyOutAndIn(Copy, {}, give(0));
  std::uint32_t steps = 0;
  ForEachChunk(call.bytes, chunk_bytes, [&](std::size_t at, std::size_t bytes) {
    slots.Post(own.bits(), own.direct ? kNobody : target);
    Move out;
    if (source != kNobody) {
      const Seconds before = at == 0 ? clock() : Seconds::zero();
      const Note theirs = AwaitSource(peers, source);
      if (at == 0) start += clock() - before;
      if (theirs.direct) {
        peers.Read(call.recv, source, Blocks{slots.Slot(source)}[0], call.bytes, output);
        source = kNobody;
      } else {
        out = {call.recv + at, slots.Slot(source), bytes};
      }
    }
    // The first slot holds the address, and comes round again.
    if (own.direct && steps == 1) slots.AwaitReader(target, steps);
    ++steps;
    CopyOutAndIn(output, out, at + bytes < call.bytes ? give(at + bytes) : Move{});
  });
  if (!may_go_direct) return {};

  // This step wakes a source that waits for its array to be free.
  slots.Next(0);
  slots.Post(own.bits(), kNobody);
  if (own.direct && steps == 1) slots.AwaitReader(target, steps);
  return clock() - start;
}

}  // namespace jaxmpi
