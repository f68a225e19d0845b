#include "xla_overlay/script/origins.h"

#include <algorithm>
#include <utility>

namespace jaxmpi {
namespace {

constexpr int kMostGenerations = 32;
constexpr std::size_t kMostEnded = 16384;

std::atomic<std::uint64_t> ticks{0};

// XLA's threads outlive static objects.
Origins& TheOrigins() {
  static auto* const origins = new Origins;
  return *origins;
}

}  // namespace

Origins::Locked::Locked() : origins_(TheOrigins()), lock_(origins_.mutex_) {}

std::uint64_t Origins::Tick() { return ++ticks; }

std::shared_ptr<Maker> Origins::Make(const Invocation& call, std::uint64_t kind) {
  auto maker = std::make_shared<Maker>();
  maker->time = Tick();
  maker->line = kind;
  if (call.thread == nullptr) return maker;
  maker->stack = call.stack;
  maker->thread = call.thread->name();
  maker->line = Hash(call.stack->digest, kind);
  maker->count = call.thread->Count(maker->line);
  maker->ordinal = call.thread->Count(kind);
  maker->is_ordered = !call.stack->is_in_coroutine;
  if (maker->count == 1) Locked()->lines_.insert(maker->line);
  return maker;
}

std::shared_ptr<Maker> Origins::MakeFromHost(const Invocation& call, std::uint64_t type) {
  return Make(call, type);
}

std::shared_ptr<Maker> Origins::MakeRun(const Invocation& call, std::uint64_t function,
                                        std::uint64_t code, bool keeps_inputs) {
  std::shared_ptr<Maker> run = Make(call, function);
  run->code = code;
  run->numbers = call.numbers;
  int generations = 0;
  for (const Argument& argument : call.arguments) {
    run->depth = std::max(run->depth, argument.origin.maker->depth + 1);
    generations = std::max(generations, argument.origin.maker->generations + 1);
  }
  if (keeps_inputs && generations <= kMostGenerations) {
    run->has_inputs = true;
    run->inputs = call.arguments;
    run->generations = generations;
  }
  return run;
}

const Origin* Origins::Find(const void* array) const {
  const auto found = arrays_.find(array);
  return found == arrays_.end() ? nullptr : &found->second;
}

void Origins::Set(const void* array, Origin origin) { arrays_[array] = std::move(origin); }

void Origins::Forget(const void* array) {
  const auto found = arrays_.find(array);
  if (found == arrays_.end()) return;
  if (ended_.size() == kMostEnded) ended_.pop_front();
  ended_.push_back({NameOf(found->second), found->second.maker->time, ticks});
  arrays_.erase(found);
}

std::uint64_t Origins::IdOf(const Origin& origin) {
  Maker& maker = *origin.maker;
  const auto adopted = maker.adopted_ids.find(origin.result);
  if (adopted != maker.adopted_ids.end()) return adopted->second;
  if (const std::uint64_t paired_as = maker.paired_as) return Hash(paired_as, origin.result);
  if (maker.id == 0) maker.id = Hash(maker.name(), IdOf(maker.inputs));
  return Hash(maker.id, origin.result);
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
  for (const auto& [array, origin] : arrays_) note(NameOf(origin), origin.maker->time);
  for (auto last = ended_.rbegin(); last != ended_.rend() && last->ended >= time; ++last) {
    note(last->name, last->made);
  }
  names = std::move(held);
}

}  // namespace jaxmpi
