#include "xla_overlay/base/activity.h"

#include "xla_overlay/base/error.h"

namespace jaxmpi {

std::string Activity::Describe() const {
  if (run.program == nullptr) return jaxmpi::Describe(asked);
  return asked == Signature() ? run.program->name
                              : Join(jaxmpi::Describe(asked), " in ", run.program->name);
}

void Activity::Disagree(int member, const Signature& theirs) const {
  if (const Program* program = run.program; program && theirs.place != signature.place) {
    const auto line = [&](std::uint32_t place) {
      const auto& lines = program->lines_of_places;
      return place < lines.size() ? lines[place] : "another line";
    };
    Throw("ranks disagree in ", program->name, ": rank ", roster.rank(), " is in ",
          jaxmpi::Describe(signature), " at ", line(signature.place), ", but rank ",
          ProcessOf(member).rank, " is in ", jaxmpi::Describe(theirs), " at ", line(theirs.place),
          ". All devices of a collective must take the same branch, and go round a loop equally "
          "often; move the collective out, or make the condition the same on all");
  }
  Throw("ranks disagree", run.program ? " in " + run.program->name : "", ": rank ", roster.rank(),
        " is in ", jaxmpi::Describe(signature), ", but rank ", ProcessOf(member).rank, " is in ",
        jaxmpi::Describe(theirs),
        ". Every rank of a mesh must make the same calls in one order; look for a shape, a type, a "
        "branch or a loop that depends on the rank");
}

}  // namespace jaxmpi
