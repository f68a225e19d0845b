// Picks the one wait of the job that is reported, of all that are long at the same time.
//
// One wait of each node asks a few arbiters, and the first of them that answers decides.
#pragma once

#include <array>
#include <vector>

#include "xla_overlay/monitor/state_table.h"
#include "xla_overlay/net/network.h"

namespace jaxmpi {

class Election {
 public:
  Election(const Roster& roster, const StateTable& table, Network* network);  // Which may be null.

  // Takes the ballot a step further, without waiting.
  void Vote(Ballot& ballot);

 private:
  const StateTable& table_;
  Network* const network_;
  std::vector<int> arbiters_;
  std::array<Seconds, kOccasionCount> next_report_{};
};

}  // namespace jaxmpi
