// Where each array that spans ranks has come from.
//
// An array has a name, which says what made it on this rank, and an id, which is the same on all
// ranks of a script that is in step. Where ids differ, history.h finds out whether that matters.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "xla_overlay/base/hash.h"
#include "xla_overlay/pairing/address_map.h"
#include "xla_overlay/pairing/stack.h"

namespace jaxmpi {

// A thread is named after the line that started it, and after how many that line had started
// before, which is the same on every rank. Each task of a pool counts as a thread, as any worker
// may take it.
class ScriptThread {
 public:
  static constexpr std::uint64_t kMain = 1;

  explicit ScriptThread(std::uint64_t name);
  ~ScriptThread();
  ScriptThread(const ScriptThread&) = delete;
  ScriptThread& operator=(const ScriptThread&) = delete;

  std::uint64_t name() const { return name_; }
  // How often the thread has done this, with this time. Only the thread itself may ask.
  std::uint32_t Count(std::uint64_t what) { return ++counts_[what]; }
  // The same for a run or an array from that line, which is the digest of the other two.
  std::uint32_t Count(std::uint64_t line, const Stack& stack, std::uint64_t kind);

 private:
  const std::uint64_t name_;
  std::unordered_map<std::uint64_t, std::uint32_t> counts_;
  std::unordered_map<std::uint64_t, std::uint32_t*> counts_by_line_;
};

struct Producer;

struct Origin {
  std::shared_ptr<Producer> producer;
  std::uint32_t result = 0;
};

struct Argument {
  Origin origin;
  std::uint32_t slot = 0;  // Which argument it is of the call, and which leaf of that.
  bool is_keyed = false;   // Its place was chosen by a key or a field, and not by an order.
};

// What ranks compare of a producer. It travels as its bytes.
struct ProducerFacts {
  std::uint64_t name = 0;  // A digest of the thread, the line and the count.
  std::uint64_t thread = 0;
  std::uint64_t line = 0;     // The stack, with the function that it calls or the array's type.
  std::uint64_t code = 0;     // Zero for an array that was built from the host's data.
  std::uint64_t numbers = 0;  // A digest of the arguments that are Python's numbers.
  std::uint32_t count = 0;    // Among the thread's producers from that line, or its other arms.
  std::uint32_t depth = 0;    // The most runs that lead to it, one after the other.
  bool is_ordered = false;    // Whether a correct script has the same counts on every rank.
  bool has_inputs = false;    // Whether they are still known.
};

// One run of a program, or one building of an array from the host's data.
struct Producer : ProducerFacts {
  const Stack* stack = nullptr;
  std::uint64_t time = 0;
  std::uint64_t contents = 0;  // Equal on one rank only if its parts of the results are.
  std::vector<Argument> inputs;
  int generations = 0;  // Of producers that `inputs` keeps alive.

  std::atomic<std::uint64_t> paired_as{0};  // An id on which all of the run's devices have agreed.
  std::uint64_t id = 0;                     // Until then. It is worked out when it is first needed.
  std::map<std::uint32_t, std::uint64_t> adopted_ids;  // By result.
};

// One call of a compiled function, from the moment when Python makes it.
struct Invocation {
  static inline thread_local Invocation* current = nullptr;
  static int OwnSystemThread();

  ScriptThread* thread = nullptr;
  const Stack* stack = nullptr;
  std::vector<Argument> arguments;
  std::uint64_t numbers = 0;
  bool has_other_data = false;            // Than numbers and `arguments`.
  std::shared_ptr<Producer> run;          // Set if it has launched a program that spans ranks.
  int system_thread = OwnSystemThread();  // The kernel's id.
};

// Of the whole process. An array is known by the address of its Python object.
class Origins {
 public:
  // Held during every use but that of the static functions. Take no other lock under it.
  class Locked {
   public:
    Locked();
    Origins* operator->() const { return &origins_; }

   private:
    Origins& origins_;
    const std::lock_guard<std::mutex> lock_;
  };

  // A run with collectives keeps no inputs, as the ranks compare those before it goes on.
  static std::shared_ptr<Producer> MakeRun(const Invocation& call, std::uint64_t function,
                                           std::uint64_t code, bool keeps_inputs);
  // `data` is a digest of this rank's part, or zero.
  static std::shared_ptr<Producer> MakeFromHost(const Invocation& call, std::uint64_t type,
                                                std::uint64_t data = 0);
  // Orders producers, the ends of arrays, and whatever else is compared with them.
  static std::uint64_t Tick();

  // Only threads that hold the GIL call these three, and nothing else changes the table.
  static const Origin* Find(const void* array);
  static void Forget(const void* array);
  static void Set(const void* array, Origin origin);

  static std::uint64_t NameOf(const Origin& origin) {
    return Mix(origin.producer->name + origin.result);
  }
  std::uint64_t IdOf(const Origin& origin);
  std::uint64_t IdOf(const std::vector<Argument>& arguments);

  // Keeps the names of arrays that the script held at that time.
  void KeepHeld(std::unordered_set<std::uint64_t>& names, std::uint64_t time) const;
  bool HasRun(std::uint64_t line) const { return counters_.count(line) != 0; }
  bool HasThread(std::uint64_t name) const { return threads_.count(name) != 0; }

 private:
  friend ScriptThread;

  struct Ended {
    std::uint64_t producer, made, ended;
    std::uint32_t first_result, last_result;
  };

  static Origins& OfProcess();
  std::uint64_t CounterOf(const Stack& stack, std::uint64_t kind);
  static std::shared_ptr<Producer> Make(const Invocation& call, std::uint64_t kind);

  std::mutex mutex_;
  AddressMap<Origin> arrays_;
  // The latest, in a ring. The script may be many runs ahead of the one that is compared.
  static constexpr std::size_t kMostEnded = 2048;
  std::vector<Ended> ended_ = std::vector<Ended>(kMostEnded);
  std::size_t ended_count_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> counters_;            // By line.
  std::unordered_map<std::uint64_t, std::vector<const Stack*>> stacks_;  // By function or type.
  std::unordered_multiset<std::uint64_t> threads_;
};

}  // namespace jaxmpi
