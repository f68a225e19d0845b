#include "xla_overlay/pairing/catalogue.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

// The last runs of a thread may outlast it, so its queue is not reused before this many exist.
constexpr std::size_t kQueuesBeforeReuse = 128;

bool HasEnded(int thread) { return syscall(SYS_tgkill, getpid(), thread, 0) != 0; }

}  // namespace

void Pairings::Add(const void* member, const Pairing& pairing) {
  const Entry* const next = latest_.load(std::memory_order_relaxed);
  Entry& entry = next == nullptr ? first_ : others_.emplace_front();
  entry = {member, pairing, next};
  latest_.store(&entry, std::memory_order_release);
}

void Pairings::Clear() {
  latest_.store(nullptr, std::memory_order_relaxed);
  others_.clear();
}

const Program& Catalogue::Add(const Program& program) {
  const std::lock_guard<std::mutex> lock(mutex_);
  compiled_at_.emplace(Hash(program.function, program.code), Origins::Tick());
  std::uint64_t key =
      Hash(HashText(program.name), program.code, program.function, program.structure);
  for (const auto& [name, place] : program.places) key = Hash(key, HashText(name), place);
  auto& kept = programs_[key];
  if (!kept) kept = std::make_unique<const Program>(program);
  return *kept;
}

bool Catalogue::HadCompiled(std::uint64_t function, std::uint64_t code, std::uint64_t time) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto found = compiled_at_.find(Hash(function, code));
  return found != compiled_at_.end() && found->second < time;
}

Catalogue::Queue& Catalogue::QueueOf(int thread, int device) {
  if (const auto own = queues_.find({thread, device}); own != queues_.end()) return *own->second;
  auto oldest = queues_.end();
  for (auto each = queues_.begin(); queues_.size() >= kQueuesBeforeReuse && each != queues_.end();
       ++each) {
    const bool is_older = oldest == queues_.end() ||
                          each->second->latest().order.time < oldest->second->latest().order.time;
    if (is_older && HasEnded(each->first.first)) oldest = each;
  }
  if (oldest != queues_.end()) {
    return *(queues_[{thread, device}] = std::move(queues_.extract(oldest).mapped()));
  }
  if (queues_.size() + 1 == kMostQueues) Throw("too many threads run programs. Use a pool");
  Queue& queue = *(queues_[{thread, device}] = std::make_unique<Queue>());
  queue.number = queues_.size();
  by_number_[queue.number] = &queue;
  return queue;
}

std::int32_t Catalogue::Start(const Program& program) {
  Invocation unknown;
  return Start(program, Invocation::current != nullptr ? *Invocation::current : unknown);
}

std::int32_t Catalogue::Start(const Program& program, Invocation& call) {
  const int thread = call.system_thread;
  call.run = Origins::MakeRun(call, program.function, program.code, program.collectives.empty());

  const std::lock_guard<std::mutex> lock(mutex_);
  Queue& queue = QueueOf(thread, program.first_local_device);
  Launch& launch = queue.launches[++queue.count % kLaunchesKept];
  launch.catalogue = this;
  launch.program = &program;
  launch.order = {thread, call.run->time, program.local_devices};
  launch.run = call.run;
  launch.arguments.clear();
  launch.arguments.swap(call.arguments);
  launch.pairings.Clear();
  launch.arrival.store(Launch::kOnItsWay, std::memory_order_relaxed);
  const std::uint32_t id = queue.number * kIdsOfQueue + queue.count % kIdsOfQueue;
  launch.id.store(id, std::memory_order_release);
  return static_cast<std::int32_t>(id);
}

Run Catalogue::Find(std::int32_t id) const {
  const auto bits = static_cast<std::uint32_t>(id);
  Queue* const queue =
      bits / kIdsOfQueue < kMostQueues ? by_number_[bits / kIdsOfQueue].load() : nullptr;
  if (queue == nullptr) return {};
  Launch& launch = queue->launches[bits % kLaunchesKept];
  return launch.id == bits ? Run{launch.program, &launch} : Run{};
}

bool Catalogue::RunsBefore(const Launch& earlier, const Launch& later) {
  return earlier.id / kIdsOfQueue == later.id / kIdsOfQueue &&
         earlier.order.time < later.order.time &&
         (earlier.order.local_devices > 1) == (later.order.local_devices > 1);
}

void Catalogue::AddPairing(Launch& launch, const void* member, const Pairing& pairing) {
  const std::lock_guard<std::mutex> lock(mutex_);
  launch.pairings.Add(member, pairing);
}

bool Catalogue::FollowsSkippedRun(const Launch& launch, const void* member) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  const Queue& queue = *by_number_[launch.id / kIdsOfQueue];
  for (std::uint32_t age = 1; age < kLaunchesKept / 2; ++age) {
    const Launch& earlier = queue.launches[(launch.id - age) % kLaunchesKept];
    if (!earlier.run || earlier.order.time > launch.order.time) break;
    if (earlier.run->line == launch.run->line) return !earlier.pairings.Find(member);
  }
  return false;
}

bool Catalogue::AnyLaunch(const std::function<bool(const Launch&)>& test) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  return std::any_of(queues_.begin(), queues_.end(), [&](const auto& entry) {
    const auto& launches = entry.second->launches;
    return std::any_of(launches.begin(), launches.end(),
                       [&](const Launch& launch) { return launch.run && test(launch); });
  });
}

std::map<int, LaunchOrder> Catalogue::LastLaunchOfEachThread() const {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::map<int, LaunchOrder> last;
  for (const auto& [key, queue] : queues_) {
    for (const Launch& launch : queue->launches) {
      if (!launch.run || launch.program->collectives.empty()) continue;
      LaunchOrder& order = last[launch.order.thread];
      if (launch.order.time > order.time) order = launch.order;
    }
  }
  return last;
}

void Catalogue::Allow(std::uint64_t difference) {
  const std::lock_guard<std::mutex> lock(mutex_);
  allowed_.insert(difference);
}

bool Catalogue::Allows(std::uint64_t difference) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  return allowed_.count(difference) != 0;
}

}  // namespace jaxmpi
