#include "xla_overlay/monitor/election.h"

#include <set>

#include "xla_overlay/base/sizes.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kArbiters = 8;
constexpr Seconds kBallotLasts{1};

struct Bid {
  Occasion occasion;
  Seconds period;
};

}  // namespace

// Arbiters are the first processes of their nodes, whose monitors always poll MPI.
Election::Election(const Roster& roster, const StateTable& table, Network* network)
    : table_(table), network_(network) {
  if (network == nullptr) return;
  std::vector<int> firsts;
  std::set<int> nodes;
  for (int process = 0; process < static_cast<int>(roster.processes.size()); ++process) {
    if (nodes.insert(roster.processes[process].node).second) firsts.push_back(process);
  }
  for (std::size_t at = 0; at < firsts.size(); at += DivideUp(firsts.size(), kArbiters))
    arbiters_.push_back(firsts[at]);

  network->control.On(Subject::kAskToReport, [this](const auto& header, const std::string& text) {
    const Bid bid = Unpack<Bid>(text);
    Seconds& next = next_report_.at(static_cast<int>(bid.occasion));
    const bool is_due = Now() >= next;
    if (is_due) next = Now() + bid.period;
    network_->control.Reply(header, is_due ? "yes" : "");
  });
}

void Election::Vote(Ballot& ballot) {
  const bool is_first_on_node = ballot.opened || table_.ClaimReport(ballot);
  if (!is_first_on_node || arbiters_.size() <= 1 || network_->library.finalized()) {
    ballot.is_won = is_first_on_node;
    return;
  }
  ControlChannel& control = network_->control;
  if (!ballot.opened) {
    ballot.opened = Now();
    const std::string bid = Pack(Bid{ballot.occasion, ballot.period});
    for (const int arbiter : arbiters_)
      ballot.questions.push_back(control.Ask(arbiter, Subject::kAskToReport, bid));
  }
  control.Poll();
  std::optional<std::string> verdict = control.TakeAnswer(ballot.questions.front());
  if (!verdict && Now() - *ballot.opened < kBallotLasts) return;
  for (const std::int64_t question : ballot.questions) {
    if (!verdict) verdict = control.TakeAnswer(question);
    control.Forget(question);
  }
  ballot.is_won = verdict != "";
}

}  // namespace jaxmpi
