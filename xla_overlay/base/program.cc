#include "xla_overlay/base/program.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "xla_overlay/base/layout.h"

namespace jaxmpi {

Run::Match Run::MatchesByAlias(const Ticket& theirs, Seconds waited) const {
  if (theirs.alias != ticket.alias || program->catalogue.HasRival(*program, theirs.digest)) {
    return Match::kNo;
  }
  return program->facts.from_main_thread || waited > kTimeForOtherThreads ? Match::kYes
                                                                          : Match::kSoon;
}

Program& Catalogue::Add(const ProgramFacts& facts) {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::unique_ptr<Program>& program = programs_[facts.digest];
  if (!program) {
    Family& family = families_[facts.family];
    // NOLINTNEXTLINE(modernize-make-unique): before C++20 it cannot build an aggregate.
    program.reset(new Program{facts, *this, family, family.size++});
  }
  return *program;
}

// An id is the program's index and the low half of the run's number.
std::int32_t Catalogue::Start(Program& program) {
  static thread_local const int thread = static_cast<int>(syscall(SYS_gettid));
  const std::lock_guard<std::mutex> lock(mutex_);
  if (program.runs == 0) {
    program.family_size = program.family.size;
    program.alias = GroupKey{program.facts.family, program.place}.With(program.family_size).low;
  }
  if (by_index_[program.index] != &program) {
    last_index_ = last_index_ % (kIndices - 1) + 1;  // XLA takes the id zero for none.
    program.index = last_index_;
    by_index_[last_index_] = &program;
  }
  const std::uint64_t run = ++program.runs;
  const Launch launch{thread, ++launches_, program.facts.local_devices,
                      program.facts.collectives.empty()};
  program.latest[run % program.latest.size()] = last_launches_[thread] = launch;
  return static_cast<std::int32_t>(program.index * kIndices + run % kIndices);
}

Run Catalogue::Find(std::int32_t launch_id) const {
  const auto id = static_cast<std::uint32_t>(launch_id);
  Program* const program = by_index_[id / kIndices];
  if (program == nullptr) return {};
  const std::uint64_t runs = program->runs;
  const std::uint64_t later_runs = (runs - id) % kIndices;
  return later_runs < runs ? Run(*program, runs - later_runs) : Run();
}

bool Catalogue::HasRival(const Program& program, std::uint64_t digest) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto found = programs_.find(digest);
  if (found == programs_.end()) return false;
  // What its own thread has compiled since launching it comes after it.
  return &found->second->family != &program.family || found->second->place < program.family_size;
}

std::string Catalogue::NameOf(const Ticket& ticket) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  for (const auto& [digest, program] : programs_) {
    if (digest == ticket.digest || program->alias == ticket.alias) return program->facts.name;
  }
  return "another program";
}

Launch Catalogue::LaunchOf(const Run& run) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  return run.program->latest[run.ticket.run % run.program->latest.size()];
}

std::map<int, Launch> Catalogue::LastLaunchOfEachThread() const {
  const std::lock_guard<std::mutex> lock(mutex_);
  return last_launches_;
}

}  // namespace jaxmpi
