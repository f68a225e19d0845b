// What the collectives cost on large simulated clusters, and that every knob keeps them right.
#include <atomic>
#include <future>
#include <random>

#include "xla_overlay/shm/tree.h"
#include "xla_overlay/tests/simulator.h"

namespace jaxmpi {
namespace {

// ThreadSanitizer takes minutes for many threads or large mappings.
#if defined(__SANITIZE_THREAD__)
constexpr bool kIsBrief = true;
#else
constexpr bool kIsBrief = false;
#endif

constexpr std::size_t kMostFlags = 16, kMostRequests = 64;

Cost Measure(Simulator& simulator, Kind kind, std::size_t bytes) {
  return simulator.Measure({kind, bytes / 4, false, Ring(simulator.size())});
}

void TestEachDomainIsLeftOnce() {
  std::vector<Domains> members(128);
  for (int member = 0; member < 128; ++member) {
    const int core = member * 37 % 128;  // Launchers need not place ranks in order.
    members[member] = {core / 64, core / 16, core / 8};
  }
  const std::vector<int> parents = ParentsInTree(members, 4);
  std::array<int, 3> crossings{};
  for (int member = 1; member < 128; ++member) {
    CHECK(parents[member] >= 0 && parents[member] < member, member);
    for (int level = 0; level < 3; ++level) {
      crossings[level] +=
          static_cast<int>(members[member][level] != members[parents[member]][level]);
    }
  }
  CHECK(parents[0] == kNobody && crossings == (std::array<int, 3>{1, 7, 15}), crossings[2]);
}

// Enough runs for the channel's bookings to come round.
void TestAFullNode() {
  Simulator simulator({128});
  for (int run = 0; run < 70; ++run) {
    const Cost cost = Measure(simulator, Kind::kAllReduce, 64 << run % 8);
    CHECK(cost.flags <= kMostFlags && cost.node_steps == 1, cost.flags, " flags in run ", run);
  }
  const Cost first =
      simulator.Measure({Kind::kAllReduce, 2, false, Ring(128)}, /*with_pairing=*/true);
  CHECK(first.flags <= kMostFlags && first.node_steps == 1, first.flags);
  for (int kind = 0; kind < kKindCount; ++kind) Measure(simulator, static_cast<Kind>(kind), 20'000);
  Measure(simulator, Kind::kPermute, 1 << 20);
  const Cost halo = Measure(simulator, Kind::kPermute, 1 << 16);
  CHECK(halo.flags <= 4, halo.flags);
}

void TestManyNodes() {
  Simulator simulator(std::vector<int>(256, 4));
  for (const auto& [kind, bytes] : {std::pair(Kind::kAllReduce, 4),
                                    {Kind::kAllReduce, 8192},
                                    {Kind::kAllGather, 64},
                                    {Kind::kReduceScatter, 64},
                                    {Kind::kAllToAll, 64}}) {
    const Cost cost = Measure(simulator, kind, bytes);
    CHECK(cost.network_steps == 8, Name(kind), " takes ", cost.network_steps, " steps");
  }
  const Cost first =
      simulator.Measure({Kind::kAllReduce, 1, true, Ring(1024)}, /*with_pairing=*/true);
  CHECK(first.network_steps == 8, "pairing and a sum take ", first.network_steps, " steps");
  const Cost packed = Measure(simulator, Kind::kAllToAll, 256);
  CHECK(packed.messages_of_node == 255, packed.messages_of_node);
  CHECK(packed.open_requests <= kMostRequests, packed.open_requests);
}

void TestALargeAllToAllKeepsItsWindow() {
  for (const std::size_t bytes : {2052, 40'000}) {  // With and without waiting for the receiver.
    Simulator simulator(std::vector<int>(24, 4));
    const Cost cost = Measure(simulator, Kind::kAllToAll, bytes);
    CHECK(cost.open_requests > 12 && cost.open_requests <= 4 * 12, cost.open_requests);
  }
}

void TestALargeAllReduceIsSharedAndSendsNoMoreThanItMust() {
  constexpr std::size_t kBytes = 4 << 20;
  for (const std::size_t nodes : {2, 3, 7}) {
    Simulator simulator(std::vector<int>(nodes, 4));
    const Cost cost = Measure(simulator, Kind::kAllReduce, kBytes);
    const std::size_t least = 2 * (nodes - 1) * kBytes / nodes;
    CHECK(cost.bytes_of_node >= least && cost.bytes_of_node < least * 101 / 100,
          cost.bytes_of_node);
    CHECK(cost.senders_of_node == 4, cost.senders_of_node);
    // One chunk takes three requests.
    CHECK(cost.open_requests >= 9 && cost.open_requests <= kMostRequests, cost.open_requests);
  }
}

// Two members exchange halos in one run, while the others have not begun to.
void TestAHaloWaitsOnlyForItsNeighbours(std::size_t bytes, int members) {
  Simulator simulator({members});
  Measure(simulator, Kind::kAllReduce, 64);
  std::vector<int> pairs(members);
  for (int member = 0; member < members; ++member) pairs[member] = member ^ 1;
  std::promise<void> ahead;
  const std::shared_future<void> is_ahead = ahead.get_future();
  simulator.OnEachRank([&](Member& member, const Run& run) {
    if (member.index() > 1) {
      CHECK(is_ahead.wait_for(Seconds(20)) == std::future_status::ready, "the pair has waited");
    }
    for (int sweep = 0; sweep < 200; ++sweep) {
      Play(member, {Kind::kPermute, bytes / 4, false, pairs}, run);
    }
    if (member.index() == 0) ahead.set_value();
  });
}

void PlayRandomly(Simulator& simulator, unsigned seed, int longest_bits) {
  std::mt19937 random(seed);
  std::vector<Plan> plans;
  for (int bits = 0; bits <= longest_bits; bits += 4) {
    for (int kind = 0; kind < kKindCount; ++kind) {
      const std::size_t count = (1U << bits) - 1 + random() % (1U << bits);
      plans.push_back(
          {static_cast<Kind>(kind), count, kind == 0 && random() % 2 == 0, Ring(simulator.size())});
      std::shuffle(plans.back().sources.begin(), plans.back().sources.end(), random);
    }
  }
  plans.push_back(
      {Kind::kAllReduce, (std::size_t{12} << longest_bits) + 1, false, plans[0].sources});
  simulator.OnEachRank([&](Member& member, const Run&) {
    for (const Plan& plan : plans) Play(member, plan);
  });
}

std::vector<std::uint64_t> ValuesOf(const Knob& knob) {
  std::vector<std::uint64_t> values{knob.least, knob.most};
  for (std::uint64_t choice = 1; choice + 1 < knob.choices.size(); ++choice)
    values.push_back(choice);
  return values;
}

bool ThisCpuHas(std::uint64_t vectors) {
  return ErrorOf([&] { UseKernels(kVectorSets[vectors]); }).empty();
}

// Thresholds matter in combination, so each round sets them all. tests/test_nodes.py takes them
// one at a time, over a real MPI.
void TestKnobsTogether() {
  const std::vector<int> layouts[] = {{3, 1, 2}, {5}, {2, 3, 2, 4, 2}, {1, 1, 1, 1, 1, 1}, {4, 5}};
  for (unsigned seed = 0; seed < (kIsBrief ? 10 : 60); ++seed) {
    std::mt19937 random(seed);
    std::map<std::string, std::uint64_t> knobs;
    for (const Knob& knob : Knobs()) {
      const std::string name = knob.name;
      const bool is_patience = name.find("_us") != std::string::npos ||
                               name.find("_spins") != std::string::npos ||
                               name == "slowest_link_bytes";
      const auto values = ValuesOf(knob);
      const std::uint64_t value = values[random() % values.size()];
      const bool keeps_default = knob.choices.empty() && random() % 2 == 0;
      if (is_patience || keeps_default || name == "library_all_reduce") continue;
      if (name != "vectors" || ThisCpuHas(value)) knobs[name] = value;
    }
    Simulator simulator(layouts[seed % std::size(layouts)], knobs);
    PlayRandomly(simulator, seed, seed % 4 == 0 && !kIsBrief ? 16 : 12);
  }
}

}  // namespace
}  // namespace jaxmpi

int main() {
  using namespace jaxmpi;
  TestEachDomainIsLeftOnce();
  TestKnobsTogether();
  for (const std::size_t bytes : {64, 1 << 16}) TestAHaloWaitsOnlyForItsNeighbours(bytes, 4);
  TestAHaloWaitsOnlyForItsNeighbours(1 << 16, 10);
  if (kIsBrief) return 0;
  TestAHaloWaitsOnlyForItsNeighbours(600'000, 4);
  TestALargeAllReduceIsSharedAndSendsNoMoreThanItMust();
  TestAFullNode();
  TestALargeAllToAllKeepsItsWindow();
  TestManyNodes();
}
