#include "xla_overlay/pairing/launches.h"

#include <algorithm>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

// Our ids stay this far from those that JAX gives the same executable.
constexpr std::uint32_t kHalfOfIds = 1U << 31, kIdsAnnounced = 1U << 20;

}  // namespace

const Executable& Launches::Add(const Executable& executable) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (executable.key == 0)
    return without_collectives_.try_emplace(executable.program, executable).first->second;
  std::list<Executable>& all = by_key_[executable.key].executables;
  const auto found = std::find_if(all.begin(), all.end(), [&](const Executable& each) {
    return each.program == executable.program && each.numbering == executable.numbering;
  });
  const Executable& kept = found != all.end() ? *found : all.emplace_back(executable);
  first_by_numbering_.try_emplace(kept.numbering, &kept);
  return kept;
}

bool Launches::MayTakeFastPath(const Executable& executable) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (executable.key == 0) return true;
  return &by_key_.at(executable.key).executables.front() == &executable &&
         first_by_numbering_.at(executable.numbering) == &executable;
}

Launches::Expected& Launches::Expect(OfKey& known, const Executable& executable, Invocation& call) {
  const auto is_forgotten = [&](const Expected& each) {
    return each.run_id && catalogue_.Find(each.launch).launch == nullptr;
  };
  std::vector<Expected>& all = known.expected;
  if (!all.empty() && is_forgotten(all.front())) all.erase(all.begin());
  const Program& program = *executable.program;
  return all.emplace_back(
      Expected{{}, &executable, catalogue_.Start(program, call), program.local_devices});
}

std::int32_t Launches::Announce(const Executable& executable, Invocation& call) {
  if (executable.key == 0) return catalogue_.Start(*executable.program, call);
  const std::lock_guard<std::mutex> lock(mutex_);
  OfKey& known = by_key_.at(executable.key);
  Expected& expected = Expect(known, executable, call);
  const auto is_taken = [&](std::uint32_t id) {  // XLA replaces an id of zero.
    return id == 0 || std::any_of(known.expected.begin(), known.expected.end(),
                                  [&](const Expected& each) { return each.run_id == id; });
  };
  std::uint32_t id = 0;
  while (is_taken(id))
    id = known.next_id.value_or(0) + kHalfOfIds + ++known.announced % kIdsAnnounced;
  expected.run_id = id;
  return static_cast<std::int32_t>(id);
}

std::optional<Launches::Entered> Launches::Enter(Invocation& call) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (has_unnumbered_ || (in_fast_path_ && thread_in_fast_path_ != call.system_thread))
    return std::nullopt;
  thread_in_fast_path_ = call.system_thread;
  return Entered{std::exchange(in_fast_path_, &call)};
}

void Launches::NoteLaunched(const Executable& executable, Invocation& call) {
  if (executable.key == 0) return void(catalogue_.Start(*executable.program, call));
  const std::lock_guard<std::mutex> lock(mutex_);
  if (call.run) return;  // It has begun already.
  OfKey& known = by_key_.at(executable.key);
  Expected& expected = Expect(known, executable, call);
  if (known.next_id && known.failures_before == failures_) {
    expected.run_id = (*known.next_id)++;
  } else {
    has_unnumbered_ = &known;
  }
}

void Launches::Leave(Entered entered, bool has_failed) {
  const std::lock_guard<std::mutex> lock(mutex_);
  in_fast_path_ = entered.outer;
  failures_ += has_failed;
}

// XLA runs a thread's programs on a device in order, so an earlier one will never begin.
void Launches::ForgetUnnumberedBefore(const Launch& later) {
  std::vector<Expected>& all = has_unnumbered_->expected;
  const auto found =
      std::find_if(all.begin(), all.end(), [](const Expected& each) { return !each.run_id; });
  const Launch* const earlier = catalogue_.Find(found->launch).launch;
  if (earlier && !Catalogue::RunsBefore(*earlier, later)) return;
  all.erase(found);
  std::exchange(has_unnumbered_, nullptr)->next_id.reset();
}

// For a run whose id nobody expects.
std::vector<Launches::Expected>::iterator Launches::Identify(OfKey& known, std::uint32_t run_id) {
  std::vector<Expected>& all = known.expected;
  auto found =
      std::find_if(all.begin(), all.end(), [](const Expected& each) { return !each.run_id; });
  if (found != all.end()) {
    has_unnumbered_ = nullptr;
  } else {
    Invocation unknown;  // Someone has launched the executable itself.
    const bool is_open = in_fast_path_ != nullptr && !in_fast_path_->run;
    Expect(known, known.executables.front(), is_open ? *in_fast_path_ : unknown);
    found = all.end() - 1;
  }
  found->run_id = run_id;
  known.next_id = run_id + 1;
  known.failures_before = failures_;
  return found;
}

Runs::Begun Launches::Begin(std::uint64_t key, std::uint32_t run_id) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto entry = by_key_.find(key);
  if (entry == by_key_.end()) Throw("a program was not loaded through JAX. Use jax.jit");
  std::vector<Expected>& all = entry->second.expected;
  auto found = std::find_if(all.begin(), all.end(),
                            [&](const Expected& each) { return each.run_id == run_id; });
  if (found == all.end()) found = Identify(entry->second, run_id);
  const Runs::Begun begun{found->executable, catalogue_.Find(found->launch)};
  if (--found->devices_left == 0) all.erase(found);
  if (begun.run.launch == nullptr) Throw("cannot follow this jaxlib's runs. Upgrade jaxmpi");
  if (has_unnumbered_) ForgetUnnumberedBefore(*begun.run.launch);
  return begun;
}

}  // namespace jaxmpi
