// Tells whether another rank's arguments are the same arrays as this rank's.
//
// Ranks hold different parts of an array, so only its history can tell. Two arrays are the same if
// they are the same result of runs that have the same code or line, on the same arrays. One that
// was built from the host's data may stand for any other, unless the ranks know both and can tell
// them apart.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "xla_overlay/pairing/origins.h"

namespace jaxmpi {

// It travels as its bytes. The first of a history stands for the run that takes the arguments.
struct Ancestor {
  ProducerFacts producer;
  std::uint64_t id = 0, name = 0, paired_as = 0;
  std::uint32_t result = 0, slot = 0;
  std::uint32_t first_input = 0, input_count = 0;  // Among the ancestors.
  bool is_keyed = false;
};

// Ordered by weight.
enum class Evidence : std::uint8_t {
  kNone,
  kUnlike,     // Other code has made theirs, on a line that this rank has never run.
  kKnown,      // This rank has, or has made, their array as well as its own.
  kDifferent,  // No correct script has this.
};

class History {
 public:
  History(const std::vector<Argument>& arguments, std::uint64_t time);

  const std::vector<Ancestor>& ancestors() const { return ancestors_; }

  struct Finding {
    Evidence evidence = Evidence::kNone;
    std::string array;  // Where this rank's comes from.
    std::vector<std::pair<Origin, std::uint64_t>> their_ids;
  };
  Finding Compare(const std::vector<Ancestor>& theirs) const;
  // Once the runs are paired, so that these arrays are not compared again.
  static void AdoptIds(const Finding& finding);

 private:
  class Comparison;

  const std::uint64_t time_;
  std::vector<Ancestor> ancestors_;
  std::vector<Origin> origins_;  // Of each ancestor.
};

}  // namespace jaxmpi
