// The messages of one call to and from other members, in steps, of which several may be in flight.
//
// Between two members, messages are matched in the order in which both name them.
#pragma once

#include <cstddef>
#include <list>
#include <optional>
#include <vector>

#include "xla_overlay/base/traffic.h"
#include "xla_overlay/net/tag_matcher.h"

namespace jaxmpi {

class Link {
 public:
  Link(Activity& activity, Network& network, TagMatcher& matcher, Traffic& traffic)
      : activity_(activity), network_(network), matcher_(matcher), traffic_(traffic) {}

  void Send(int member, const std::byte* data, std::size_t bytes);
  void Receive(int member, std::byte* data, std::size_t bytes);
  // For a step that the library takes by itself.
  void Count(std::size_t bytes) { traffic_.bytes += bytes; }

  // Makes one step of what was sent and received since the last, if anything.
  void EndStep();
  // If all members take their steps in one order, the oldest step of the group can always finish.
  void EndStepWithinWindow();
  void FinishOldestStep();
  // Ends the step, and finishes all.
  void Finish();

 private:
  struct Outgoing {
    int member;
    TagMatcher::Sent sent;
  };
  struct Incoming {
    int member;
    std::byte* data;
    std::size_t bytes;
    bool has_arrived = false;
    std::optional<Transfer> rest{};
  };
  struct Step {
    std::vector<Outgoing> outgoing;
    std::vector<Incoming> incoming;
    std::vector<std::vector<std::byte>> envelopes;
    std::size_t bytes = 0;
  };

  void TakeArrivals();
  template <typename Done>
  void PollUntil(int member, Wait::For reason, const Done& done);
  void Complete(int member, Wait::For reason, mpi::Handle request);

  Activity& activity_;
  Network& network_;
  TagMatcher& matcher_;
  Traffic& traffic_;
  std::list<Step> in_flight_;
  std::list<Step> unused_{1};  // The first is being filled. They keep their memory.
  std::vector<int> silent_;
};

}  // namespace jaxmpi
