#include "xla_overlay/tests/simulator.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "xla_overlay/tests/fake_mpi.h"

namespace jaxmpi {
namespace {

constexpr WaitLimits kLimits{/*timeout_seconds=*/120, /*report_seconds=*/1e9};

// There are far more threads than cores, so waiting ones get out of the way at once.
Tuning Unhurried(std::map<std::string, std::uint64_t> knobs) {
  knobs.insert({{"node_spins", 0},
                {"node_polling_us", 0},
                {"network_spins", 1},
                {"network_polling_us", 0},
                {"network_sleep_us", 100'000},
                {"slowest_link_bytes", std::uint64_t{1} << 40}});
  return Tuning(knobs);
}

}  // namespace

struct Simulator::Rank final : WaitMonitor {
  Rank(const Roster& roster, const Tuning& tuning, Node& node, mpi::Library& library,
       const std::vector<Device>& devices)
      : roster(roster),
        network(library, roster.process, std::nullopt, roster.process, tuning.network),
        member({this->roster, tuning, kLimits, *this, node, &network}, devices, roster.process) {}

  void MoveMessages() override { network.control.Poll(); }
  bool HasLeft(int) override { return false; }
  void Recall(int) override {}
  bool ScriptHandlesInterrupt(Seconds) override { return false; }
  void Vote(Ballot& ballot) override { ballot.is_won = true; }
  std::string HangReport() override { return ""; }
  void FallAsleep(const Wait&) override {}
  void WakeUp(const Wait&) override {}
  std::uint64_t AddLongWait(const Activity&, int) override { return 0; }
  void RemoveLongWait(std::uint64_t) override {}
  Finding Diagnose(std::uint64_t) override { return {}; }

  const Roster roster;
  Network network;
  Member member;
};

Simulator::Simulator(const std::vector<int>& ranks_on_nodes,
                     std::map<std::string, std::uint64_t> knobs)
    : tuning_(Unhurried(std::move(knobs))) {
  UseKernels(kVectorSets[tuning_.vectors]);
  Roster roster;
  std::vector<Device> devices;
  for (int node = 0; node < static_cast<int>(ranks_on_nodes.size()); ++node) {
    for (int core = 0; core < ranks_on_nodes[node]; ++core) {
      const int rank = static_cast<int>(devices.size());
      roster.processes.push_back({rank, node, getpid(), {core / 64, core / 16, core / 8}});
      devices.push_back({rank, 0});
    }
    const int file = Arena::CreateFile();
    // NOLINTNEXTLINE(modernize-make-unique): before C++20 it cannot build an aggregate.
    nodes_.emplace_back(new Node{{/*single_copy=*/true}, tuning_.node, Arena(file)});
    close(file);
  }
  library_ = fake_mpi::Start(devices.size());
  for (const Process& process : roster.processes) {
    roster.process = process.rank;
    ranks_.push_back(
        std::make_unique<Rank>(roster, tuning_, *nodes_[process.node], *library_, devices));
  }
  OnEachRank([](Member&, const Run&) {});
}

Simulator::~Simulator() = default;

void Simulator::OnEachRank(const std::function<void(Member&, const Run&)>& work, bool is_paired) {
  const Run run = runs_.Find(runs_.Start(program_));  // The ranks share it.
  OnEach(size(), [&](std::size_t rank) {
    if (is_paired) ranks_[rank]->member.Meet(run);
    work(ranks_[rank]->member, run);
  });
}

Cost Simulator::Measure(const Plan& plan, bool with_pairing) {
  std::vector<Cost> costs(size());
  OnEachRank(
      [&](Member& member, const Run& run) {
        const auto count = [&] {
          const Totals shared = member.Sum(&Channel::shared_traffic);
          const fake_mpi::Counts sent = fake_mpi::CountsOf(member.index());
          return Cost{shared.steps,           shared.flags, member.Sum(&Channel::mpi_traffic).steps,
                      sent.messages,          sent.bytes,   0,
                      sent.most_open_requests};
        };
        const Cost before = count();
        Play(member, plan, run);
        Cost& cost = costs[member.index()] = count();
        for (const auto field : {&Cost::node_steps, &Cost::flags, &Cost::network_steps,
                                 &Cost::messages_of_node, &Cost::bytes_of_node}) {
          cost.*field -= before.*field;
        }
        cost.senders_of_node = cost.messages_of_node == 0 ? 0 : 1;
      },
      !with_pairing);

  Cost most;
  std::vector<Cost> of_nodes(nodes_.size());
  for (const Process& process : ranks_.front()->roster.processes) {
    const Cost& cost = costs[process.rank];
    for (const auto field :
         {&Cost::node_steps, &Cost::flags, &Cost::network_steps, &Cost::open_requests}) {
      most.*field = std::max(most.*field, cost.*field);
    }
    for (const auto field :
         {&Cost::messages_of_node, &Cost::bytes_of_node, &Cost::senders_of_node}) {
      most.*field = std::max(most.*field, of_nodes[process.node].*field += cost.*field);
    }
  }
  return most;
}

}  // namespace jaxmpi
