// Random collectives with one thread for each device, so that sanitizers see both ends of every
// exchange. All "processes" are this one, and those on other "nodes" are reached through a real
// MPI.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "xla_overlay/group/ragged.h"
#include "xla_overlay/monitor/job.h"
#include "xla_overlay/tests/plans.h"

namespace jaxmpi {
namespace {

Settings SettingsFor(const std::vector<int>& nodes, const std::shared_ptr<mpi::Library>& library) {
  Settings settings;
  for (const int node : nodes) settings.roster.processes.push_back({0, node, getpid()});
  settings.arena_file = Arena::CreateFile();
  settings.limits.timeout_seconds = 60;
  settings.node.core_cache_bytes = 1 << 16;  // Small caches make many chunks of a short message.
  settings.node.shared_cache_bytes = 1 << 18;
  settings.library = library;
  if (library) settings.comm = library->world();
  return settings;
}

thread_local int own_process = 0;

Member& Become(Job& job, const std::vector<Device>& devices, std::size_t index) {
  own_process = devices[index].process;
  return job.Join(devices, static_cast<int>(index));
}

// Two groups run at once, and may share devices.
void TestRandomGroups(const Settings& settings, unsigned seed) {
  Job job(settings);
  OnEach(2, [&](std::size_t side) {
    std::mt19937 random(seed + side);
    for (int round = 0; round < 4; ++round) {
      std::vector<Device> devices;
      for (int process = 0; process < static_cast<int>(settings.roster.processes.size());
           ++process) {
        devices.insert(devices.end(), {{process, 0}, {process, 1 + static_cast<int>(side)}});
      }
      std::shuffle(devices.begin(), devices.end(), random);
      devices.resize(1 + random() % devices.size());
      devices.push_back(
          {devices[0].process, 3 + static_cast<int>(side)});  // Unlike the other side's.

      std::vector<Plan> plans(15);
      for (std::size_t i = 0; i < plans.size(); ++i) {
        Plan& plan = plans[i];
        plan.kind = static_cast<Kind>(i % kKindCount);
        plan.count = random() % (std::size_t{1} << (random() % 18));
        if (round == 0 && i == 0) plan.count = 1'100'003;  // More than three chunks between nodes.
        plan.in_place = plan.kind == Kind::kAllReduce && random() % 2 == 0;
        for (std::size_t member = 0; member < devices.size(); ++member) {
          plan.sources.push_back(static_cast<int>(random() % (devices.size() + 1)) - 1);
        }
      }
      OnEach(devices.size(), [&](std::size_t index) {
        for (const Plan& plan : plans) Play(Become(job, devices, index), plan);
      });
    }
  });
  CHECK(!settings.library || job.Leave(1, /*unless_awaited=*/false), "it did not wait for all");
}

// Each device has a thread for each program. Their calls look alike, but for their sizes.
void TestProgramsThatRace(const Settings& settings) {
  Job job(settings);
  constexpr std::size_t kPrograms = 3;
  constexpr std::uint64_t kRuns = 40;
  std::vector<Device> devices(settings.roster.processes.size());
  for (std::size_t i = 0; i < devices.size(); ++i) devices[i].process = static_cast<int>(i);
  std::vector<int> sources(devices.size());
  std::iota(sources.begin(), sources.end(), kNobody);  // The first member never waits for a block.
  std::vector<Program> programs(kPrograms);
  for (std::size_t at = 0; at < kPrograms; ++at) programs[at].code = programs[at].function = at + 1;
  OnEach(devices.size() * kPrograms, [&](std::size_t thread) {
    Member& member = Become(job, devices, thread / kPrograms);
    const std::size_t program = thread % kPrograms;
    std::mt19937 random(program);
    for (std::uint64_t turn = 0; turn < kRuns; ++turn) {
      const Run run = job.runs().Find(job.runs().Start(programs[program]));
      for (auto calls = 1 + random() % 4; calls > 0; --calls) {
        const auto kind = static_cast<Kind>(random() % kKindCount);
        const std::size_t count = random() % (std::size_t{1} << (random() % 15));
        Play(member, {kind, count, false, sources}, run);
      }
    }
  });
  CHECK(!settings.library || job.Leave(1, /*unless_awaited=*/false), "it did not wait for all");
}

// Member i sends (i + 2 j) % 3 * kRows words to member j, unless `forged` replaces one number.
void ExchangeRagged(Member& member, int forged_at = -1, std::int64_t forged = 0) {
  constexpr std::int64_t kRows = 9001, kRoom = 2 * kRows;
  const std::int64_t size = member.size(), me = member.index();
  const auto rows = [](std::int64_t from, std::int64_t to) { return (from + 2 * to) % 3 * kRows; };
  const std::int64_t operand = 4 * size, output = operand + size * kRoom;
  std::vector<std::int64_t> words(output + size * kRoom, -1);
  std::iota(words.begin() + operand, words.begin() + output, me << 32);
  std::vector<std::int64_t> expected(size * kRoom, -1);
  for (std::int64_t peer = 0; peer < size; ++peer) {
    const std::int64_t entries[] = {peer * kRoom, rows(me, peer), me * kRoom, rows(peer, me)};
    for (int table = 0; table < 4; ++table) words[table * size + peer] = entries[table];
    const auto piece = expected.begin() + peer * kRoom;
    std::iota(piece, piece + rows(peer, me), (peer << 32) + me * kRoom);
  }
  if (forged_at >= 0) words[forged_at] = forged;
  const auto at = [&](std::int64_t word) { return reinterpret_cast<std::byte*>(&words[word]); };
  const std::uint64_t slices = size, room = size * kRoom;
  const Ragged ragged{
      slices,      sizeof words[0], room, room, {at(0), at(size), at(2 * size), at(3 * size)},
      at(operand), at(output)};
  member.Perform(CallFor(ragged, 0));
  CHECK(std::equal(expected.begin(), expected.end(), words.begin() + output), "on member ", me);
}

void TestRagged(const Settings& settings) {
  Job job(settings);
  std::vector<Device> devices(settings.roster.processes.size());
  for (std::size_t i = 0; i < devices.size(); ++i) devices[i].process = static_cast<int>(i);
  OnEach(devices.size(), [&](std::size_t index) {
    for (int run = 0; run < 3; ++run) ExchangeRagged(Become(job, devices, index));
  });
  CHECK(!settings.library || job.Leave(1, /*unless_awaited=*/false), "it did not wait for all");
}

// Both members have the same fault, in the entry of a table that is for the other.
void TestRaggedOutOfBounds() {
  for (const std::int64_t bad : {INT64_MIN, std::int64_t{-1}, std::int64_t{36'004}, INT64_MAX}) {
    for (int table = 0; table < 3; ++table) {
      if (table == 1 && bad == 36'004) continue;  // That many rows fit from offset zero.
      Job job(SettingsFor({0, 0}, nullptr));
      OnEach(2, [&](std::size_t index) {
        Member& member = job.Join({{0, 0}, {1, 0}}, static_cast<int>(index));
        const std::string error =
            ErrorOf([&] { ExchangeRagged(member, 1 + 2 * table - static_cast<int>(index), bad); });
        CHECK(error.find("out of bounds") != std::string::npos, error);
      });
    }
  }
}

// With this cache, a result of this size is streamed unless it replaces its input.
void TestOnlyOneMemberWorksInPlace() {
  Job job(SettingsFor({0, 0}, nullptr));
  OnEach(2, [&](std::size_t index) {
    Play(job.Join({{0, 0}, {1, 0}}, static_cast<int>(index)),
         {Kind::kAllReduce, 1 << 18, index == 0, {0, 0}});
  });
}

void TestErrors() {
  Settings settings = SettingsFor({0, 0}, nullptr);
  settings.limits.timeout_seconds = 2;
  Job job(settings);
  const auto error_of = [&](const std::vector<Device>& group, int index, std::size_t count) {
    return ErrorOf([&] { Play(job.Join(group, index), {Kind::kAllReduce, count, false, {0, 0}}); });
  };
  OnEach(2, [&](std::size_t index) {
    const std::string error = error_of({{0, 0}, {1, 0}}, static_cast<int>(index), 4 + index);
    CHECK(error.find("ranks disagree") != std::string::npos, error);
  });
  const std::string error = error_of({{1, 0}, {0, 0}}, 0, 1);
  CHECK(error.find("JAXMPI_TIMEOUT") != std::string::npos, error);
}

void TestChooserFollowsTheFasterWay() {
  Chooser chooser;
  for (const bool faster : {false, true, false}) {
    int picked_faster = 0;
    for (int call = 0; call < 10000; ++call) {
      const bool way = chooser.Pick();
      picked_faster += static_cast<int>(way == faster);
      chooser.Record(way ? 2.F : faster ? 5.F : 1.F);
    }
    CHECK(picked_faster > 9000, picked_faster);
  }
}

void TestChooserLeavesTwoCopiesThatHaveBecomeSlow() {
  Chooser chooser;
  for (int call = 0; call < 300; ++call) chooser.Record(chooser.Pick() ? 2.F : 1.5F);
  for (int call = 0; call < 3; ++call) chooser.Record(chooser.Pick() ? 2.F : 5.F);
  CHECK(chooser.Pick(), "it waits for the next trial");
}

void TestChooserForgivesSlowFirstCalls() {
  Chooser chooser;
  for (const float cost : {9.F, 9.F, 2.F, 2.F, 9.F, 1.F, 2.F, 2.F}) chooser.Record(cost);
  CHECK(chooser.Pick(), "it keeps to the slower way");
}

// The first column of the one table of ABIs, whose rows read `"name": (value, ...`.
mpi::Abi MpichAbi() {
  std::ifstream table("python/jaxmpi/_bootstrap/mpi/abi.py");
  mpi::Abi abi;
  for (std::string line; std::getline(table, line);) {
    const std::size_t name_end = line.find("\": (");
    if (name_end == std::string::npos) continue;
    const std::size_t name = line.find('"') + 1;
    abi[line.substr(name, name_end - name)] = std::stoll(line.substr(name_end + 4), nullptr, 0);
  }
  return abi;
}

std::shared_ptr<mpi::Library> StartMpi() {
  std::shared_ptr<mpi::Library> library;
  const bool is_loaded = dlopen("libmpich.so.12", RTLD_LAZY | RTLD_GLOBAL) != nullptr;
  CHECK(is_loaded || std::getenv("CI") == nullptr, "there is no MPICH");
  // This program's own three functions come before MPICH's.
  if (is_loaded) library = std::make_shared<mpi::Library>(InThisProgram, MpichAbi());
  // Taking turns shows TSan the order that the library, which it cannot see into, keeps inside.
  if (library) library->Start(/*want_concurrent=*/false);
  if (!library) std::printf("skipping groups that span nodes: there is no MPICH\n");
  return library;
}

// MPI has one rank here, which stands for every process. So the receiver goes into the tag, but for
// the control messages of tag zero, which any thread may take.
int OnRankZero(const char* name, void* data, int count, int type, int receiver, int tag, int comm,
               void* request) {
  using Transfer = int (*)(void*, int, int, int, int, int, void*);
  const auto transfer = reinterpret_cast<Transfer>(dlsym(RTLD_DEFAULT, name));
  return transfer(data, count, type, 0, tag == 0 ? 0 : 8 * tag + receiver, comm, request);
}

}  // namespace

extern "C" {
int MPI_Isend(void* data, int count, int type, int target, int tag, int comm, void* request) {
  return OnRankZero("PMPI_Isend", data, count, type, target, tag, comm, request);
}
int MPI_Issend(void* data, int count, int type, int target, int tag, int comm, void* request) {
  return OnRankZero("PMPI_Issend", data, count, type, target, tag, comm, request);
}
int MPI_Irecv(void* data, int count, int type, int, int tag, int comm, void* request) {
  return OnRankZero("PMPI_Irecv", data, count, type, own_process, tag, comm, request);
}
}

}  // namespace jaxmpi

int main() {
  using namespace jaxmpi;
  TestChooserFollowsTheFasterWay();
  TestChooserLeavesTwoCopiesThatHaveBecomeSlow();
  TestChooserForgivesSlowFirstCalls();
  TestErrors();
  TestRagged(SettingsFor({0, 0, 0}, nullptr));
  TestRaggedOutOfBounds();
  TestOnlyOneMemberWorksInPlace();
  TestProgramsThatRace(SettingsFor({0, 0, 0}, nullptr));
  TestRandomGroups(SettingsFor({0}, nullptr), 1);
  Settings one_node = SettingsFor({0, 0, 0}, nullptr);
  TestRandomGroups(one_node, 3);
  one_node = SettingsFor({0, 0}, nullptr);
  one_node.node.single_copy = true;
  TestRandomGroups(one_node, 5);
  if (const auto library = StartMpi()) {
    TestRandomGroups(SettingsFor({0, 1, 0}, library), 7);
    TestRandomGroups(SettingsFor({0, 1, 2, 3, 4}, library), 9);
    TestProgramsThatRace(SettingsFor({0, 1, 0, 1, 2}, library));
    TestRagged(SettingsFor({0, 1, 0, 1, 2}, library));
    library->Finalize();
  }
}
