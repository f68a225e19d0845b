// The messages of one call to and from other members, a step at a time.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "xla_overlay/base/traffic.h"
#include "xla_overlay/net/mailbox.h"

namespace jaxmpi {

class Link {
 public:
  Link(Activity& activity, Network& network, Mailbox& mailbox, Traffic& traffic)
      : activity_(activity), network_(network), mailbox_(mailbox), traffic_(traffic) {}

  void Send(int member, const std::byte* data, std::size_t bytes);
  void Receive(int member, std::byte* data, std::size_t bytes);
  // For a step that the library takes by itself.
  void Count(std::size_t bytes) { traffic_.bytes += bytes; }
  // Ends the step.
  void Finish();

 private:
  struct Outgoing {
    int member;
    Mailbox::Sent sent;
  };
  struct Incoming {
    int member;
    std::byte* data;
    std::size_t bytes;
    std::optional<Transfer> rest;
  };

  template <typename Done>
  void PollUntil(int member, Wait::For reason, const Done& done);
  void Complete(int member, Wait::For reason, mpi::Handle request);

  Activity& activity_;
  Network& network_;
  Mailbox& mailbox_;
  Traffic& traffic_;
  std::vector<Outgoing> outgoing_;
  std::vector<Incoming> incoming_;
  std::vector<std::vector<std::byte>> letters_;
  std::size_t step_bytes_ = 0;
};

}  // namespace jaxmpi
