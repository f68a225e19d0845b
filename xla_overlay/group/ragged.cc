#include "xla_overlay/group/ragged.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "xla_overlay/base/error.h"
#include "xla_overlay/shm/staged.h"

namespace jaxmpi {
namespace {

using Word = std::int64_t;

struct Piece {
  std::byte* data;
  std::size_t bytes;
};

// The pieces for one member, or from it, as one run of bytes. Taking from it uses them up.
struct Stream {
  std::size_t bytes() const {
    std::size_t total = 0;
    for (const Piece* piece = next; piece != end; ++piece) total += piece->bytes;
    return total;
  }
  template <typename Visit>
  void Take(std::size_t most, const Visit& visit) {
    for (std::size_t at = 0; next != end && at < most;) {
      const std::size_t bytes = std::min(next->bytes, most - at);
      visit(at, next->data, bytes);
      at += bytes;
      *next = {next->data + bytes, next->bytes - bytes};
      if (next->bytes == 0) ++next;
    }
  }

  Piece *next, *end;
};

class Exchange {
 public:
  Exchange(const Call& call, Peers& peers)
      : peers_(peers),
        layout_(peers.layout),
        given_(*call.ragged),
        each_(given_.slices / layout_.size()) {}

  void Announce(const std::function<void(const Call&)>& all_to_all);
  void MoveOwn();
  void MoveOnNode();
  void MoveBetweenNodes(Link& link);

 private:
  Word Entry(Ragged::Table table, std::size_t slice) const {
    Word word = 0;
    std::memcpy(&word, given_.tables[table] + slice * sizeof word, sizeof word);
    return word;
  }
  Stream StreamOf(std::vector<Piece>& pieces, int member) const {
    return {pieces.data() + member * each_, pieces.data() + (member + 1) * each_};
  }
  Piece Locate(bool is_output, int sender, std::size_t slice, Word offset, Word rows) const;

  Peers& peers_;
  const Layout& layout_;
  const Ragged& given_;
  const std::size_t each_;  // Slices for each member.
  std::vector<Piece> outgoing_, incoming_;
  std::size_t longest_on_node_ = 0;  // Of the streams between any two members there.
};

Piece Exchange::Locate(bool is_output, int sender, std::size_t slice, Word offset,
                       Word rows) const {
  const auto limit = static_cast<Word>(is_output ? given_.output_rows : given_.operand_rows);
  if (rows == 0) return {given_.output, 0};
  if (rows < 0 || offset < 0 || rows > limit - offset) {
    Throw(peers_.activity.Describe(), " is out of bounds: on rank ",
          peers_.activity.ProcessOf(sender).rank, ", ", is_output ? "output" : "input", "_offsets[",
          slice, "] is ", offset, " and send_sizes[", slice, "] is ", rows, ", but the ",
          is_output ? "output" : "operand", " has ", limit,
          " rows. Correct these, or make it larger");
  }
  std::byte* const first = is_output ? given_.output : const_cast<std::byte*>(given_.operand);
  return {first + offset * given_.row_bytes, rows * given_.row_bytes};
}

// A member's block has the offset and size of each slice, and then the sender's longest stream.
void Exchange::Announce(const std::function<void(const Call&)>& all_to_all) {
  const std::size_t words = 2 * each_ + 1;
  const auto place_of = [&](std::size_t slice) { return 2 * slice + slice / each_; };
  std::vector<Word> told(words * layout_.size()), heard(told.size());
  for (std::size_t slice = 0; slice < given_.slices; ++slice) {
    const Word rows = Entry(Ragged::kSendSizes, slice);
    outgoing_.push_back(
        Locate(false, layout_.me, slice, Entry(Ragged::kInputOffsets, slice), rows));
    told[place_of(slice)] = Entry(Ragged::kOutputOffsets, slice);
    told[place_of(slice) + 1] = rows;
  }
  peers_.ForEachOther([&](int peer) {
    longest_on_node_ = std::max(longest_on_node_, StreamOf(outgoing_, layout_.local[peer]).bytes());
  });
  for (const int member : layout_.local)
    told[(member + 1) * words - 1] = static_cast<Word>(longest_on_node_);

  Call call{{Kind::kAllToAll, Type::kInt64, Op::kSum, words * sizeof(Word)}};
  call.sends = Blocks::Within(reinterpret_cast<std::byte*>(told.data()), call.bytes);
  call.recvs = Blocks::Within(reinterpret_cast<std::byte*>(heard.data()), call.bytes);
  all_to_all(call);

  for (const int member : layout_.local)
    longest_on_node_ = std::max<std::size_t>(longest_on_node_, heard[(member + 1) * words - 1]);
  for (std::size_t slice = 0; slice < given_.slices; ++slice) {
    const auto sender = static_cast<int>(slice / each_);
    const std::size_t theirs = layout_.me * each_ + slice % each_;
    const Word rows = heard[place_of(slice) + 1];
    if (rows != Entry(Ragged::kRecvSizes, slice)) {
      Throw("sizes disagree in ", peers_.activity.Describe(), ": recv_sizes[", slice, "] is ",
            Entry(Ragged::kRecvSizes, slice), " here, but send_sizes[", theirs, "] is ", rows,
            " on rank ", peers_.activity.ProcessOf(sender).rank,
            ". Pass lax.all_to_all(send_sizes, axis, 0, 0, tiled=True) as recv_sizes");
    }
    incoming_.push_back(Locate(true, sender, theirs, heard[place_of(slice)], rows));
  }
}

void Exchange::MoveOwn() {
  for (std::size_t slice = layout_.me * each_; slice < (layout_.me + 1) * each_; ++slice)
    Copy(incoming_[slice].data, outgoing_[slice].data, outgoing_[slice].bytes);
}

// In each step, a slot has the next part of the stream to each peer.
void Exchange::MoveOnNode() {
  Slots& slots = peers_.slots;
  const std::size_t most = Staged::ChunkBytes(peers_.node, layout_) / peers_.size;
  const std::size_t pitch =
      std::min(RoundUp(longest_on_node_, kCacheLine), RoundDown(most, kCacheLine));
  std::vector<Stream> to, from;
  for (const int member : layout_.local) {
    to.push_back(StreamOf(outgoing_, member));
    from.push_back(StreamOf(incoming_, member));
  }
  peers_.ForEachOther(
      [&](int peer) { peers_.traffic.bytes += to[peer].bytes() + from[peer].bytes(); });
  for (std::size_t done = 0; done < longest_on_node_; done += pitch) {
    std::byte* const slot = slots.Next(pitch * peers_.size);
    peers_.ForEachOther([&](int peer) {
      to[peer].Take(pitch, [&](std::size_t at, const std::byte* data, std::size_t bytes) {
        Copy(slot + peer * pitch + at, data, bytes);
      });
    });
    slots.Post();
    slots.AwaitAll();
    peers_.ForEachOther([&](int peer) {
      from[peer].Take(pitch, [&](std::size_t at, std::byte* data, std::size_t bytes) {
        Copy(data, slots.Slot(peer) + peers_.me * pitch + at, bytes);
      });
    });
  }
}

void Exchange::MoveBetweenNodes(Link& link) {
  const int size = static_cast<int>(layout_.size());
  for (int distance = 1; distance < size; ++distance) {
    const int source = (layout_.me + size - distance) % size;
    const int target = (layout_.me + distance) % size;
    for (std::size_t slice = 0; slice < each_; ++slice) {
      const Piece in = incoming_[source * each_ + slice];
      const Piece out = outgoing_[target * each_ + slice];
      if (in.bytes != 0 && !layout_.IsLocal(source)) link.Receive(source, in.data, in.bytes);
      if (out.bytes != 0 && !layout_.IsLocal(target)) link.Send(target, out.data, out.bytes);
      link.EndStepWithinWindow();
    }
  }
  link.Finish();
}

}  // namespace

Call CallFor(const Ragged& arguments, std::uint32_t place) {
  const std::size_t rows = std::max(arguments.operand_rows, arguments.output_rows);
  Call call{{Kind::kRagged, Type::kBytes, Op::kSum, rows * arguments.row_bytes, 0, place}};
  call.ragged = &arguments;
  return call;
}

void ExchangePieces(const Call& ragged, Peers& peers, Link* link,
                    const std::function<void(const Call&)>& all_to_all) {
  Exchange exchange(ragged, peers);
  exchange.Announce(all_to_all);
  exchange.MoveOwn();
  // First, because a device that waits for its node takes no messages meanwhile.
  exchange.MoveOnNode();
  if (peers.layout.node_count() > 1) exchange.MoveBetweenNodes(*link);
}

}  // namespace jaxmpi
