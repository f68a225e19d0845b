// One member's messages to and from other members, over MPI.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "xla_overlay/base/traffic.h"
#include "xla_overlay/net/network.h"

namespace jaxmpi {

class Link {
 public:
  Link(Activity& activity, Network& network, Traffic& traffic)
      : activity_(activity), network_(network), traffic_(traffic) {}

  // Start a step's sends before its receives: the first receive from a member waits for that
  // member's first send.
  void Send(int member, const std::byte* data, std::size_t bytes);
  void Receive(int member, std::byte* data, std::size_t bytes);
  // Adds one of the library's own collectives to the step.
  void Track(mpi::Handle request, std::size_t bytes) { Add(request, kNobody, bytes); }
  // Ends the step.
  void Finish();

 private:
  struct Pending {
    mpi::Handle request;
    int member;
    std::size_t bytes;
  };

  void Add(mpi::Handle request, int member, std::size_t bytes);
  template <typename Done, typename Whom>
  void PollUntil(std::size_t bytes, const Done& done, const Whom& awaited);
  int RankOf(int member) const { return activity_.ProcessOf(member).rank; }
  int TagTo(int member);
  int TagFrom(int member);
  std::vector<int> Awaited(const Pending& pending) const;

  Activity& activity_;
  Network& network_;
  Traffic& traffic_;
  std::unordered_map<int, int> tags_to_, tags_from_;
  std::vector<Pending> pending_;
};

}  // namespace jaxmpi
