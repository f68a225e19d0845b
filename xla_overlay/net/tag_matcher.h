// One member's MPI tags to and from the other members of its group, which all of its threads share.
//
// Every message starts with an envelope that names its run and its call. A small one travels inside
// the envelope's own MPI message, and most of a large one right after it. What arrives for another
// run is put aside for the thread that will make that call.
//
// MPI keeps whatever arrives early, without limit. So a member that has sent much to another, and
// heard nothing from it, sends one message that completes only once it is being received.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "xla_overlay/net/network.h"

namespace jaxmpi {

struct Envelope {
  MatchKey match_key = kNoRun;
  Signature signature;
  std::size_t bytes = 0;
};

// Bytes on their way. If `aside` is not empty they are going there, and not to the caller.
struct Transfer {
  mpi::Handle request = 0;
  std::vector<std::byte> aside;
};

class TagMatcher {
 public:
  TagMatcher(const Layout& layout, Network& network) : layout_(layout), network_(network) {}

  struct Sent {
    mpi::Handle first;
    std::optional<mpi::Handle> content;
    std::optional<GroupKey> new_pair;
  };
  // `first` is room for the envelope. Keep it and `data` until the requests are complete.
  Sent Send(int member, const Envelope& envelope, const std::byte* data,
            std::vector<std::byte>& first);

  // Posts a receive for the member's next envelope.
  void Expect(int member);

  // False until the member's next message for this run has begun to arrive. Then it is in `data`,
  // unless `rest` is set. Throws if it belongs to another call.
  bool Take(int member, const Activity& activity, std::byte* data, std::size_t bytes,
            std::optional<Transfer>& rest);

 private:
  // Taken for each poll, where a mutex would cost a second locked instruction.
  class Lock {
   public:
    void lock() {
      while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool> held_{false};
  };
  struct Unexpected {
    Envelope envelope;
    Transfer transfer;
  };
  // Left uninitialised, so that only the pages that a message fills take memory.
  using Buffer = std::unique_ptr<std::byte[]>;
  struct Peer {
    int tag_to = 0, tag_from = 0;
    Buffer posted;  // Set while a receive is posted.
    mpi::Handle request = 0;
    std::list<Unexpected> unexpected;
    std::size_t messages_ahead = 0, bytes_ahead = 0;
  };

  bool IsEnclosed(std::size_t bytes) const { return bytes <= network_.tuning.most_bytes_enclosed; }
  std::size_t BytesEnclosed(std::size_t bytes) const {
    const NetworkTuning& tuning = network_.tuning;
    return IsEnclosed(bytes) ? bytes : std::min(tuning.head_bytes, tuning.most_bytes_enclosed);
  }
  int RankOf(int member) const { return layout_.ProcessOf(member); }
  void PostReceive(int member, Peer& peer);
  bool HasMessage(int member, Peer& peer);
  std::optional<mpi::Handle> Unpack(int member, Peer& peer, std::byte* to, std::size_t bytes);

  const Layout& layout_;
  Network& network_;
  Lock lock_;  // Held only across MPI calls that return at once.
  std::unordered_map<int, Peer> peers_;
  std::vector<Buffer> spare_buffers_;
};

}  // namespace jaxmpi
