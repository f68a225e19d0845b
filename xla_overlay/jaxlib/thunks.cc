#include "xla_overlay/jaxlib/thunks.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "xla_overlay/jaxlib/provider.h"
#include "xla_overlay/process/head_start.h"

namespace jaxmpi::attach {
namespace {

using provider::AllReduce;
using provider::OrEndJob;
using xla::Thunk;
using Parameters = xla::ThunkParameters;

ThunkOriginals originals;
thread_local const Thunk* running_collective = nullptr;
std::atomic<bool> may_repeat{false};
std::atomic<std::size_t> arrays_sent_early{0};
std::atomic<xla::AsyncValue*> finished{nullptr};  // What the first all-reduce of all returned.

struct FirstCall {
  Thunk* thunk;
  AllReduce call;
};

// Of one run on one device, until its all-reduce comes.
struct EarlyArrays {
  std::vector<const Thunk*> products;
  std::unique_ptr<HeadStart> head_start;
};

struct Memory {
  std::mutex mutex;
  // By local device, and by the all-reduce or by a product whose array it may send early.
  std::map<std::pair<std::int64_t, const Thunk*>, std::shared_ptr<const FirstCall>> first_calls;
  std::map<std::pair<std::int64_t, std::uint64_t>, EarlyArrays> early;  // By the launch's time.
};

// XLA's threads outlive static objects.
Memory& TheMemory() {
  static auto* const memory = new Memory;
  return *memory;
}

std::int64_t DeviceOf(const Parameters& parameters) { return parameters.collective->local_device; }

Run RunOf(const Parameters& parameters) {
  if (!may_repeat || parameters.collective == nullptr) return {};
  const auto launch_id = static_cast<std::int32_t>(parameters.collective->run_id);
  return provider::Served()->catalogue().Find(launch_id);
}

// The first call with this run's addresses. False if there was none.
bool Recall(const Thunk* thunk, const Parameters& parameters, const Run& run, AllReduce& call) {
  Memory& memory = TheMemory();
  std::unique_lock<std::mutex> lock(memory.mutex);
  const auto found = memory.first_calls.find({DeviceOf(parameters), thunk});
  if (found == memory.first_calls.end() || found->second->call.run.program != run.program)
    return false;
  Thunk* const all_reduce = found->second->thunk;
  call = found->second->call;
  lock.unlock();

  call.run = run;
  const xla::ThunkBuffers buffers = originals.buffers(all_reduce, parameters);
  if (!buffers.has(call.arrays.size())) return false;
  for (std::size_t i = 0; i < call.arrays.size(); ++i) {
    call.arrays[i].send = buffers.sends.data()[i].data;
    call.arrays[i].recv = buffers.recvs.data()[i].data;
  }
  return true;
}

// Only if our reading of XLA's structures gives just what XLA's own code did.
void Remember(Thunk* thunk, const Parameters& parameters, const AllReduce& call,
              xla::AsyncValue* outcome) {
  const Run run = RunOf(parameters);
  if (!run.launch || run.launch != call.run.launch) return;
  const xla::ThunkBuffers buffers = originals.buffers(thunk, parameters);
  if (!buffers.has(call.arrays.size())) return;
  for (std::size_t i = 0; i < call.arrays.size(); ++i) {
    const Call& array = call.arrays[i];
    if (array.send != buffers.sends.data()[i].data || array.recv != buffers.recvs.data()[i].data)
      return;
  }
  Memory& memory = TheMemory();
  const std::lock_guard<std::mutex> lock(memory.mutex);
  if (finished == nullptr) finished = xla::Share(outcome).value;
  memory.first_calls[{DeviceOf(parameters), thunk}] =
      std::make_shared<FirstCall>(FirstCall{thunk, call});
}

// Returns whether the product has succeeded. XLA can call back only into its own code, so it polls.
std::function<bool()> WaiterFor(xla::AsyncValue* outcome) {
  const std::shared_ptr<xla::AsyncValue> held(xla::Share(outcome).value, [](auto* value) {
    xla::Event own(value);
    originals.release_event(&own);
  });
  return [held] {
    while (!held->is_over()) std::this_thread::sleep_for(std::chrono::microseconds(100));
    return !held->has_failed();
  };
}

void NoteProduct(const Thunk* thunk, const Parameters& parameters, const Run& run,
                 xla::AsyncValue* outcome) {
  const auto& planned = run.program->early_products;
  const auto found = std::find_if(planned.begin(), planned.end(), [&](const auto& product) {
    return thunk->name.Is(product.first, originals.release);
  });
  if (found == planned.end()) return;
  AllReduce call;
  const bool is_known = Recall(thunk, parameters, run, call);

  Memory& memory = TheMemory();
  const std::lock_guard<std::mutex> lock(memory.mutex);
  EarlyArrays& early = memory.early[{DeviceOf(parameters), run.launch->order.time}];
  if (!is_known) return early.products.push_back(thunk);
  if (!early.head_start) {
    early.head_start =
        std::make_unique<HeadStart>(planned.size(), [member = call.member, run](const Call& array) {
          OrEndJob([&] { member->PerformTogether({array}, run); });
        });
  }
  early.head_start->Offer(found - planned.begin(), call.arrays[found->second], WaiterFor(outcome));
}

// Members that send nothing early must still send the arrays in the same order.
void PerformAsPlanned(const Thunk* thunk, const Parameters& parameters, AllReduce& call) {
  Memory& memory = TheMemory();
  std::unique_lock<std::mutex> lock(memory.mutex);
  auto taken = memory.early.extract({DeviceOf(parameters), call.run.launch->order.time});
  lock.unlock();
  const EarlyArrays early = taken ? std::move(taken.mapped()) : EarlyArrays{};
  const std::size_t sent = early.head_start ? early.head_start->Finish() : 0;
  arrays_sent_early += sent;

  const Differences differences = call.member->Meet(call.run, call.arrays.front()).differences;
  if (call.member->spans_nodes() && !differences.early && !differences.combined &&
      !differences.narrowed) {
    const auto& planned = call.run.program->early_products;
    for (std::size_t turn = 0; turn < planned.size(); ++turn) {
      const Call array = std::exchange(call.arrays.at(planned[turn].second), Placeholder());
      if (turn >= sent) call.member->PerformTogether({array}, call.run);
    }
    lock.lock();
    const auto first = memory.first_calls.find({DeviceOf(parameters), thunk});
    if (first != memory.first_calls.end()) {
      for (const Thunk* product : early.products)
        memory.first_calls[{DeviceOf(parameters), product}] = first->second;
    }
    lock.unlock();
  }
  call.member->PerformTogether(call.arrays, call.run);
}

// XLA learns that the arrays are done only from what this returns.
xla::Event RunAllReduce(Thunk* self, const Parameters& parameters) {
  static thread_local AllReduce call;  // So that a repeat allocates nothing.
  xla::AsyncValue* outcome = nullptr;
  OrEndJob([&] {
    const Run run = RunOf(parameters);
    if (run.program && Recall(self, parameters, run, call)) {
      outcome = xla::Share(finished).value;
    } else {
      call = {};
      provider::CollectInto(&call);
      running_collective = self;
      outcome = originals.all_reduce(self, parameters).value;
      provider::CollectInto(nullptr);
      if (call.member == nullptr) return;
      Remember(self, parameters, call, outcome);
    }
    const Program* const program = call.run.program;
    if (program && !program->early_products.empty() &&
        self->name.Is(program->early_all_reduce, originals.release)) {
      return PerformAsPlanned(self, parameters, call);
    }
    call.member->PerformTogether(call.arrays, call.run);
  });
  return xla::Event(outcome);
}

template <int kind>
xla::Event RunCollective(Thunk* self, const Parameters& parameters) {
  running_collective = self;
  return originals.collectives[kind](self, parameters);
}

template <int kind>
xla::Event RunProduct(Thunk* self, const Parameters& parameters) {
  xla::AsyncValue* const outcome = originals.products[kind](self, parameters).value;
  const Run run = RunOf(parameters);
  if (run.program && !run.program->early_products.empty()) {
    OrEndJob([&] { NoteProduct(self, parameters, run, outcome); });
  }
  return xla::Event(outcome);
}

}  // namespace

void SetThunkOriginals(const ThunkOriginals& found) { originals = found; }

void* AllReduceWrapper() { return reinterpret_cast<void*>(RunAllReduce); }

void* CollectiveWrapper(int kind) {
  constexpr xla::RunThunk kWrappers[xla::kOtherCollectives] = {RunCollective<0>, RunCollective<1>,
                                                               RunCollective<2>, RunCollective<3>};
  return reinterpret_cast<void*>(kWrappers[kind]);
}

std::string_view RunningCollective() {
  return running_collective != nullptr ? running_collective->name.View(originals.release) : "";
}

void* ProductWrapper(int kind) {
  constexpr xla::RunThunk kWrappers[xla::kKindsOfProduct] = {RunProduct<0>, RunProduct<1>,
                                                             RunProduct<2>};
  return reinterpret_cast<void*>(kWrappers[kind]);
}

void AllowRepeats() { may_repeat = originals.buffers != nullptr; }

std::size_t ArraysSentEarly() { return arrays_sent_early; }

void ForgetThunks() {
  const std::lock_guard<std::mutex> lock(TheMemory().mutex);
  TheMemory().first_calls.clear();
}

}  // namespace jaxmpi::attach
