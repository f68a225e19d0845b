// The rule by which runs meet: they take the same arrays, they have the same code or are called
// from the same line, and neither rank has still to make the call that the other is making.
// Runs of the same thread go first. A run is also refused if the one before it from its line had no
// collective on one of the ranks, as that rank is then a run ahead.
//
// It is applied where the members' digests of their runs differ.
#pragma once

#include <cstdint>
#include <string>

#include "xla_overlay/pairing/catalogue.h"
#include "xla_overlay/pairing/poll.h"

namespace jaxmpi {

// What a member knows of its run without asking. It travels as its bytes.
struct RunFacts {
  static RunFacts Of(const Launch& launch, const void* member, const Signature& first_call);
  // Only what says whether the collectives pair up. By these facts any two runs may meet.
  static RunFacts OfCalls(const Launch& launch, const Signature& first_call);

  // Whether the rule may hold. Only CompareRuns can say that it does.
  bool MayMeet(const RunFacts& other) const {
    return code == other.code || function == other.function;
  }
  // Zero for the same facts. A difference in the arrays weighs most.
  std::uint32_t DistanceTo(const RunFacts& other) const;

  std::uint64_t time = 0;  // Of the launch, which it names on its own rank. Zero for no run.
  std::uint64_t code = 0, function = 0, line = 0, thread = 0, arrays = 0, structure = 0, call = 0;
  std::uint32_t count = 0;  // Among the thread's runs from that line.
  bool follows_skipped_run = false;
};

struct Verdict {
  enum class Meet : std::uint8_t {
    kNow,
    kSoon,    // Unless another thread brings a run that fits better.
    kNotYet,  // Another thread has launched such a run.
    kNever
  };
  Meet meet = Meet::kNow;
  int member = 0;  // The first that differs from member zero, or the first with an objection.
  Objection objection;
};

// What a run has waited for so far.
struct Round {
  Seconds waited;
  std::uint64_t time;  // Runs that have arrived since then are not in it.
};

// All members call this together, and get the same answer but for the words of its objection.
Verdict CompareRuns(const Launch& launch, const RunFacts& own, const RunFacts& first,
                    const Round& round, const Poll& poll);

}  // namespace jaxmpi
