#include "xla_overlay/pairing/origins.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace jaxmpi {
namespace {

constexpr int kMostGenerations = 32;
constexpr std::size_t kMostArms = 16;

std::atomic<std::uint64_t> ticks{0};

}  // namespace

// XLA's threads outlive static objects. A forked child frees arrays too, so it needs the lock open.
Origins& Origins::OfProcess() {
  static Origins* const origins = [] {
    const auto unlock = [] { origins->mutex_.unlock(); };
    pthread_atfork([] { origins->mutex_.lock(); }, unlock, unlock);
    return new Origins;
  }();
  return *origins;
}

int Invocation::OwnSystemThread() {
  static thread_local const int thread = static_cast<int>(syscall(SYS_gettid));
  return thread;
}

Origins::Locked::Locked() : origins_(OfProcess()), lock_(origins_.mutex_) {}

ScriptThread::ScriptThread(std::uint64_t name) : name_(name) {
  Origins::Locked()->threads_.insert(name);
}

ScriptThread::~ScriptThread() {
  const Origins::Locked origins;
  origins->threads_.erase(origins->threads_.find(name_));
}

std::uint32_t ScriptThread::Count(std::uint64_t line, const Stack& stack, std::uint64_t kind) {
  std::uint32_t*& count = counts_by_line_[line];
  if (count == nullptr) count = &counts_[Origins::Locked()->CounterOf(stack, kind)];
  return ++*count;
}

std::uint64_t Origins::Tick() { return ++ticks; }

// The arms of an `if` share a counter, as ranks may take turns in them.
std::uint64_t Origins::CounterOf(const Stack& stack, std::uint64_t kind) {
  const std::uint64_t line = Hash(stack.digest, kind);
  const auto [entry, is_new] = counters_.try_emplace(line, line);
  if (!is_new) return entry->second;
  std::vector<const Stack*>& others = stacks_[kind];
  const auto last = others.rbegin() + std::min(others.size(), kMostArms);
  const auto arm = std::find_if(others.rbegin(), last, [&](const Stack* other) {
    return stack.To(other->positions) == Stack::Relation::kArms;
  });
  if (arm != last) entry->second = counters_.at(Hash((*arm)->digest, kind));
  others.push_back(&stack);
  return entry->second;
}

std::shared_ptr<Producer> Origins::Make(const Invocation& call, std::uint64_t kind) {
  auto producer = std::make_shared<Producer>();
  producer->time = Tick();
  producer->line = kind;
  if (call.thread == nullptr) return producer;
  producer->stack = call.stack;
  producer->thread = call.thread->name();
  producer->line = Hash(call.stack->digest, kind);
  producer->count = call.thread->Count(producer->line, *call.stack, kind);
  producer->name = Hash(producer->thread, producer->line, producer->count);
  producer->is_ordered = !call.stack->is_in_coroutine;
  return producer;
}

std::shared_ptr<Producer> Origins::MakeFromHost(const Invocation& call, std::uint64_t type,
                                                std::uint64_t data) {
  std::shared_ptr<Producer> producer = Make(call, type);
  producer->contents = Hash(type, data, data == 0 ? producer->time : 0);
  return producer;
}

std::shared_ptr<Producer> Origins::MakeRun(const Invocation& call, std::uint64_t function,
                                           std::uint64_t code, bool keeps_inputs) {
  std::shared_ptr<Producer> run = Make(call, function);
  run->code = code;
  run->numbers = call.numbers;
  run->contents = code + call.numbers + (call.has_other_data || !call.thread ? Mix(run->time) : 0);
  int generations = 0;
  for (const Argument& argument : call.arguments) {
    run->contents =
        Mix(run->contents + argument.origin.producer->contents + argument.origin.result);
    run->depth = std::max(run->depth, argument.origin.producer->depth + 1);
    generations = std::max(generations, argument.origin.producer->generations + 1);
  }
  if (keeps_inputs && generations <= kMostGenerations) {
    run->has_inputs = true;
    run->inputs = call.arguments;
    run->generations = generations;
  }
  return run;
}

const Origin* Origins::Find(const void* array) { return OfProcess().arrays_.Find(array); }

void Origins::Set(const void* array, Origin origin) {
  Locked()->arrays_.Set(array, std::move(origin));
}

void Origins::Forget(const void* array) {
  const Origin* const origin = Find(array);
  if (origin == nullptr) return;
  const Locked origins;
  const Ended ended{origin->producer->name, origin->producer->time, ticks, origin->result,
                    origin->result};
  Ended& last = origins->ended_[origins->ended_count_ % kMostEnded];
  const bool is_alike = last.made == ended.made && last.ended == ended.ended;
  if (is_alike && ended.first_result + 1 == last.first_result) {
    --last.first_result;
  } else if (is_alike && ended.first_result == last.last_result + 1) {
    ++last.last_result;
  } else {
    origins->ended_[++origins->ended_count_ % kMostEnded] = ended;
  }
  origins->arrays_.Erase(array);
}

std::uint64_t Origins::IdOf(const Origin& origin) {
  Producer& producer = *origin.producer;
  const auto adopted = producer.adopted_ids.find(origin.result);
  if (adopted != producer.adopted_ids.end()) return adopted->second;
  if (const std::uint64_t paired_as = producer.paired_as) return paired_as + Mix(origin.result);
  if (producer.id == 0) producer.id = Hash(producer.name, IdOf(producer.inputs));
  return producer.id + Mix(origin.result);
}

std::uint64_t Origins::IdOf(const std::vector<Argument>& arguments) {
  std::uint64_t sum = 0;  // Keyword arguments may come in any order.
  for (const Argument& argument : arguments) sum += Mix(IdOf(argument.origin) + argument.slot);
  return sum;
}

void Origins::KeepHeld(std::unordered_set<std::uint64_t>& names, std::uint64_t time) const {
  std::unordered_set<std::uint64_t> held;
  const auto note = [&](std::uint64_t name, std::uint64_t made) {
    if (made < time && names.count(name) != 0) held.insert(name);
  };
  for (const auto& [array, origin] : arrays_.entries()) {
    if (array != nullptr) note(NameOf(origin), origin.producer->time);
  }
  for (std::size_t age = 0; age < kMostEnded; ++age) {
    const Ended& arrays = ended_[(ended_count_ - age) % kMostEnded];
    if (arrays.ended < time) break;
    for (std::uint32_t result = arrays.first_result; result <= arrays.last_result; ++result) {
      note(Mix(arrays.producer + result), arrays.made);
    }
  }
  names = std::move(held);
}

}  // namespace jaxmpi
