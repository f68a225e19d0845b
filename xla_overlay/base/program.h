// Which run of which compiled program a call belongs to.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "xla_overlay/base/clock.h"

namespace jaxmpi {

// python/jaxmpi/_jax/programs/loading.py says how each is found.
struct Program {
  std::uint32_t PlaceOf(std::string_view collective) const {
    const auto found = places.find(collective);
    return found == places.end() ? 0 : found->second;
  }

  std::string name;
  std::uint64_t code = 0;       // A digest of the program before XLA compiles it.
  std::uint64_t function = 0;   // The same for its versions with other constants.
  std::uint64_t structure = 0;  // A digest of all below.
  int devices = 1, local_devices = 1, first_local_device = 0;

  std::vector<std::string> collectives;  // In their order, each in the user's terms.
  std::uint64_t narrowed = 0;            // A digest of which of them a rewrite has made bfloat16.
  std::uint64_t combined = 0;            // A digest of which of them are one operation.
  std::uint64_t swapped = 0;             // A digest of the products whose sides a rewrite swapped.
  std::uint64_t scattered = 0;  // A digest of the sums of which a member reads only its own block.
  std::uint64_t early = 0;      // A digest of those that start before their all-reduce.
  // A digest of the constants that feed arrays which stock JAX replicates, and which we split.
  std::uint64_t shared_constants = 0;
  bool fell_back = false;  // Whether moving its operations to the shards has failed.
  // Digests of what tells the collectives apart: each one first as a set, and then in their order.
  // The last is of how their operands are computed.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> sequences;
  // A place is a branch, a loop's body, or the rest of the program. These are the places of the
  // collectives, by XLA's names, but for those in the first place, and a line for each place.
  std::map<std::string, std::uint32_t, std::less<>> places;
  std::vector<std::string> lines_of_places;
};

// Why a replicated value has to be the same on all ranks, and what to do if it is not.
inline constexpr const char* kRanksShareTheWork =
    "It feeds an array of which each rank computes a part, so their values would mix. Give all "
    "ranks the same value, or use each rank's own outside this function, or run the job with "
    "JAXMPI_TUNE=sharded_operations=off";

// How the members' programs differ, although their calls pair up.
struct Differences {
  bool any() const { return narrowed || combined || scattered || early; }

  bool narrowed = false;   // Which arrays travel as bfloat16.
  bool combined = false;   // Which arrays XLA has put into one all-reduce.
  bool scattered = false;  // Of which all-reduces a member reads only its own block.
  bool early = false;      // Which arrays are sent early, and in which order.
};

// The number of a run in one group, which goes with each of its calls.
using MatchKey = std::uint64_t;
inline constexpr MatchKey kNoRun = 0;
inline constexpr MatchKey kPairing = 1;  // For the calls by which the members agree on the others.

struct Launch;

struct Run {
  const Program* program = nullptr;  // Null, like the launch, for a call of no known program.
  Launch* launch = nullptr;
};

}  // namespace jaxmpi
