// Which run of which compiled program a call belongs to.
//
// Two ranks are in the same program if its digest is the same. They may also have compiled one
// function with different constants. Such versions of a function form a family, and are paired by
// the order in which each rank compiled them.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace jaxmpi {

using Seconds = std::chrono::duration<double>;

// What goes with every call. All zero for a call of no known program.
struct Ticket {
  std::uint64_t digest = 0;
  std::uint64_t alias = 0;  // Its family, and its place in it.
  std::uint64_t run = 0;    // Counts from one. Run zero is the program's introduction.
};

// python/jaxmpi/_jax/programs.py says how each is found.
struct ProgramFacts {
  std::string name;
  std::uint64_t digest = 0, family = 0;
  bool from_main_thread = true;
  int local_devices = 1;
  std::vector<std::string> collectives;  // In their order, each in the user's terms.
  std::uint64_t narrowed = 0;            // A digest of which of them a rewrite has made bfloat16.
  std::uint64_t combined = 0;            // A digest of which of them are one operation.
  // Digests of what tells the collectives apart: each one first as a set, and then in their order.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> clues;
  // The lengths of the all-reduces of which each member reads only its own block, with the number
  // of members.
  std::map<std::size_t, int> scattered;
  // XLA's name for an all-reduce that can start early. Then, in the order of their sending, its
  // names for the products that make the arrays, with each array's place.
  std::string early_all_reduce;
  std::vector<std::pair<std::string, std::size_t>> early_products;
};

struct Family {
  std::size_t size = 0;
  std::atomic<bool> differs{false};  // Some group has seen that it does, between ranks.
};

struct Launch {
  int thread = 0;
  std::uint64_t serial = 0;  // Among all launches of the process.
  int local_devices = 0;
  bool only_meets = false;  // It has no collective, and waits on the launching thread.
};

class Catalogue;

struct Program {
  const ProgramFacts facts;
  Catalogue& catalogue;
  Family& family;
  const std::size_t place;

  std::mutex launching{};
  std::atomic<std::uint64_t> runs{0};
  // Fixed at the first launch.
  std::size_t family_size = 0;
  std::uint64_t alias = 0;

  std::uint16_t index = 0;          // In launch ids.
  std::array<Launch, 64> latest{};  // XLA keeps at most 32 runs in flight on a device.
};

struct Run {
  enum class Match : std::uint8_t { kNo, kSoon, kYes };

  // Threads compile in any order, so the very program of a peer may yet be compiled here.
  static constexpr Seconds kTimeForOtherThreads{3};

  Run() = default;
  Run(Program& program, std::uint64_t number)
      : program(&program), ticket{program.facts.digest, program.alias, number} {}

  // Whether a peer's call belongs to this run, after waiting this long for one that surely does.
  Match Matches(const Ticket& theirs, Seconds waited) const {
    if (theirs.run != ticket.run) return Match::kNo;
    if (program == nullptr) return theirs.digest == 0 ? Match::kYes : Match::kNo;
    if (program->family.differs) return theirs.alias == ticket.alias ? Match::kYes : Match::kNo;
    return theirs.digest == ticket.digest ? Match::kYes : MatchesByAlias(theirs, waited);
  }
  Match MatchesByAlias(const Ticket& theirs, Seconds waited) const;
  bool is_introduction() const { return program != nullptr && ticket.run == 0; }

  Program* program = nullptr;
  Ticket ticket;
};

// The programs of one process. Thread-safe.
class Catalogue {
 public:
  // The same program for the same digest. None is ever freed, as its runs go on being counted.
  Program& Add(const ProgramFacts& facts);

  // Counts a run that the calling thread starts, and gives it an id for XLA to carry.
  std::int32_t Start(Program& program);
  Run Find(std::int32_t launch_id) const;

  // Whether `digest` is a program of this process that could be meant instead of `program`.
  bool HasRival(const Program& program, std::uint64_t digest) const;
  std::string NameOf(const Ticket& ticket) const;
  Launch LaunchOf(const Run& run) const;
  std::map<int, Launch> LastLaunchOfEachThread() const;

 private:
  static constexpr std::size_t kIndices = 1 << 16;

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Program>> programs_;
  std::unordered_map<std::uint64_t, Family> families_;
  std::map<int, Launch> last_launches_;
  std::uint64_t launches_ = 0;
  std::size_t last_index_ = 0;
  std::vector<std::atomic<Program*>> by_index_{kIndices};
};

}  // namespace jaxmpi
