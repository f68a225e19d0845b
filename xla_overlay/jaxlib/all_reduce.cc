#include "xla_overlay/jaxlib/all_reduce.h"

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "xla_overlay/jaxlib/provider.h"

namespace jaxmpi::attach {
namespace {

using provider::AllReduce;

ThunkOriginals originals;
std::atomic<bool> may_repeat{false};
std::atomic<xla::AsyncValue*> finished{nullptr};  // What the first thunk of all returned.

struct Memory {
  std::mutex mutex;
  // By thunk and local device.
  std::map<std::pair<const void*, std::int64_t>, std::shared_ptr<const AllReduce>> first_calls;
};

// XLA's threads outlive static objects.
Memory& TheMemory() {
  static auto* const memory = new Memory;
  return *memory;
}

bool Fits(const xla::ThunkBuffers& buffers, const std::vector<Call>& arrays) {
  return buffers.ok() && buffers.sends.size() == arrays.size() &&
         buffers.recvs.size() == arrays.size();
}

// Only if this file's reading of XLA's structures gives just what XLA's own code did.
void Remember(void* thunk, const xla::ThunkParameters& parameters, const AllReduce& call,
              xla::AsyncValue* outcome) {
  if (!may_repeat || call.run.program == nullptr) return;
  if (static_cast<std::int32_t>(parameters.collective->run_id) != call.launch_id) return;
  const xla::ThunkBuffers buffers = originals.buffers(thunk, parameters);
  if (!Fits(buffers, call.arrays)) return;
  for (std::size_t i = 0; i < call.arrays.size(); ++i) {
    const Call& array = call.arrays[i];
    if (array.send != buffers.sends.data()[i].data || array.recv != buffers.recvs.data()[i].data)
      return;
  }
  Memory& memory = TheMemory();
  const std::lock_guard<std::mutex> lock(memory.mutex);
  if (finished == nullptr) finished = xla::Share(outcome).value;
  memory.first_calls[{thunk, parameters.collective->local_device}] =
      std::make_shared<AllReduce>(call);
}

bool Recall(void* thunk, const xla::ThunkParameters& parameters, AllReduce& call) {
  if (!may_repeat || parameters.collective == nullptr) return false;
  std::shared_ptr<const AllReduce> first;
  {
    Memory& memory = TheMemory();
    const std::lock_guard<std::mutex> lock(memory.mutex);
    const auto found = memory.first_calls.find({thunk, parameters.collective->local_device});
    if (found == memory.first_calls.end()) return false;
    first = found->second;
  }
  call = *first;
  call.launch_id = static_cast<std::int32_t>(parameters.collective->run_id);
  call.run = provider::Served()->catalogue().Find(call.launch_id);
  if (call.run.program != first->run.program) return false;
  const xla::ThunkBuffers buffers = originals.buffers(thunk, parameters);
  if (!Fits(buffers, call.arrays)) return false;
  for (std::size_t i = 0; i < call.arrays.size(); ++i) {
    call.arrays[i].send = buffers.sends.data()[i].data;
    call.arrays[i].recv = buffers.recvs.data()[i].data;
  }
  return true;
}

xla::Event StartInBackground(const AllReduce& call) {
  xla::AsyncValue* const pending = originals.make_pending().value;
  xla::AsyncValue* const for_xla = xla::Share(pending).value;
  provider::Start(call, [pending] {
    xla::Event outcome = xla::Share(finished);
    originals.forward(pending, &outcome);
    xla::Event own(pending);
    originals.release(&own);
  });
  return xla::Event(for_xla);
}

xla::Event RunThunk(void* self, const xla::ThunkParameters& parameters) {
  static thread_local AllReduce call;  // So that a repeat allocates nothing.
  if (Recall(self, parameters, call)) {
    const bool can_be_pending = originals.make_pending && originals.forward && originals.release;
    if (can_be_pending && provider::ShouldOverlap(call)) return StartInBackground(call);
    provider::Perform(call);
    return xla::Share(finished);
  }
  call = {};
  provider::CollectInto(&call);
  xla::AsyncValue* const outcome = originals.run(self, parameters).value;
  provider::CollectInto(nullptr);
  if (call.member != nullptr) {
    provider::Perform(call);  // XLA learns that the arrays are done only from what this returns.
    Remember(self, parameters, call, outcome);
  }
  return xla::Event(outcome);
}

}  // namespace

void SetThunkOriginals(const ThunkOriginals& found) { originals = found; }

void* ThunkWrapper() { return reinterpret_cast<void*>(RunThunk); }

void AllowRepeats() { may_repeat = originals.buffers != nullptr; }

void ForgetThunks() {
  const std::lock_guard<std::mutex> lock(TheMemory().mutex);
  TheMemory().first_calls.clear();
}

}  // namespace jaxmpi::attach
