// The programs of one process, and their latest launches. Thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <forward_list>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "xla_overlay/pairing/origins.h"
#include "xla_overlay/pairing/pairing.h"

namespace jaxmpi {

// Those of one run, by member. Every call looks one up, so that takes no lock.
class Pairings {
 public:
  std::optional<Pairing> Find(const void* member) const {
    for (const Entry* entry = latest_.load(std::memory_order_acquire); entry; entry = entry->next) {
      if (entry->member == member) return entry->pairing;
    }
    return std::nullopt;
  }
  // One thread at a time.
  void Add(const void* member, const Pairing& pairing);
  void Clear();

 private:
  struct Entry {
    const void* member = nullptr;
    Pairing pairing;
    const Entry* next = nullptr;
  };
  std::atomic<const Entry*> latest_{nullptr};
  Entry first_;
  std::forward_list<Entry> others_;
};

// One run of a program on this process's devices.
struct Launch {
  Catalogue* catalogue = nullptr;
  const Program* program = nullptr;
  std::atomic<std::uint32_t> id{0};
  LaunchOrder order;
  std::shared_ptr<Producer> run;
  std::vector<Argument> arguments;

  // kOnItsWay until its first collective, then the time at which it has begun to wait there.
  static constexpr std::uint64_t kOnItsWay = 0, kPaired = UINT64_MAX;
  std::atomic<std::uint64_t> arrival{kOnItsWay};
  Pairings pairings;
};

class Catalogue {
 public:
  // The same program for the same name, code and structure. None is ever freed.
  const Program& Add(const Program& program);
  bool HadCompiled(std::uint64_t function, std::uint64_t code, std::uint64_t time) const;

  // Notes a run that the calling thread starts, and gives it an id for XLA to carry. No other run
  // that is under way has that id.
  std::int32_t Start(const Program& program);
  // The same for a call that any thread is in.
  std::int32_t Start(const Program& program, Invocation& call);
  Run Find(std::int32_t id) const;
  // Whether XLA is sure to be done with the first before it begins the second.
  static bool RunsBefore(const Launch& earlier, const Launch& later);

  void AddPairing(Launch& launch, const void* member, const Pairing& pairing);
  // Whether the thread's run before, from the same line, is known not to have reached the member.
  bool FollowsSkippedRun(const Launch& launch, const void* member) const;

  bool AnyLaunch(const std::function<bool(const Launch&)>& test) const;
  std::map<int, LaunchOrder> LastLaunchOfEachThread() const;

  // Ways in which the ranks have been seen to differ on purpose.
  void Allow(std::uint64_t difference);
  bool Allows(std::uint64_t difference) const;

 private:
  // XLA runs a thread's programs on a device in order, and keeps at most 32 of them in flight.
  static constexpr std::uint32_t kLaunchesKept = 64;
  static constexpr std::uint32_t kMostQueues = 1 << 14, kIdsOfQueue = 1 << 16;

  struct Queue {
    const Launch& latest() const { return launches[count % kLaunchesKept]; }

    std::uint32_t number = 0, count = 0;
    std::array<Launch, kLaunchesKept> launches;
  };

  Queue& QueueOf(int thread, int device);

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::unique_ptr<const Program>> programs_;
  std::unordered_map<std::uint64_t, std::uint64_t> compiled_at_;  // By function and code.
  std::map<std::pair<int, int>, std::unique_ptr<Queue>> queues_;  // By thread and device.
  std::vector<std::atomic<Queue*>> by_number_{kMostQueues};
  std::unordered_set<std::uint64_t> allowed_;
};

}  // namespace jaxmpi
