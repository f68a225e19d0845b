#include "xla_overlay/pairing/history.h"

#include <algorithm>
#include <set>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kMostAncestors = 4096;  // Besides the arguments themselves.

std::string Describe(const Origin& origin) {
  const Producer& producer = *origin.producer;
  const std::string line = producer.stack != nullptr ? producer.stack->text : "an unknown line";
  if (producer.code == 0) return Join("array ", producer.count, " of those built at ", line);
  return Join("result ", origin.result + 1, " of run ", producer.count, " at ", line);
}

}  // namespace

// The nearest ancestors come first. The results of one run share their list of inputs.
History::History(const std::vector<Argument>& arguments, std::uint64_t time)
    : time_(time), ancestors_(1), origins_(1) {
  const Origins::Locked origins;
  std::unordered_map<const Producer*, std::size_t> first_inputs;
  const auto add = [&](const std::vector<Argument>& inputs) {
    for (const auto& [origin, slot, is_keyed] : inputs) {
      origins_.push_back(origin);
      ancestors_.push_back({*origin.producer, origins->IdOf(origin), Origins::NameOf(origin),
                            origin.producer->paired_as, origin.result, slot, 0, 0, is_keyed});
    }
  };
  ancestors_[0].first_input = 1;
  ancestors_[0].input_count = arguments.size();
  add(arguments);
  for (std::size_t at = 1; at < ancestors_.size(); ++at) {
    const Producer& producer = *origins_[at].producer;
    if (first_inputs.count(&producer) == 0) {
      if (ancestors_.size() + producer.inputs.size() > arguments.size() + kMostAncestors) {
        ancestors_[at].producer.has_inputs = false;
        continue;
      }
      first_inputs[&producer] = ancestors_.size();
      add(producer.inputs);
    }
    ancestors_[at].first_input = first_inputs[&producer];
    ancestors_[at].input_count = producer.inputs.size();
  }
}

class History::Comparison {
 public:
  Comparison(const History& own, const std::vector<Ancestor>& theirs) : own_(own), theirs_(theirs) {
    for (const Ancestor& ancestor : own.ancestors_) used_.insert(ancestor.name);
    for (const Ancestor& ancestor : theirs) held_.insert(ancestor.name);
    origins_->KeepHeld(held_, own.time_);
    CompareInputs(own.ancestors_[0], theirs[0], /*is_keyed=*/false);
  }

  Finding finding;

 private:
  void CompareInputs(const Ancestor& own, const Ancestor& other, bool is_keyed) {
    if (own.input_count == 0 || other.input_count == 0) return;
    if (!compared_.emplace(own.first_input, other.first_input).second) return;
    std::unordered_map<std::uint32_t, const Ancestor*> by_slot;
    for (std::size_t at = other.first_input; at < other.first_input + other.input_count; ++at) {
      by_slot[theirs_[at].slot] = &theirs_[at];
    }
    for (std::size_t at = own.first_input; at < own.first_input + own.input_count; ++at) {
      const Ancestor& input = own_.ancestors_[at];
      const auto found = by_slot.find(input.slot);
      if (found == by_slot.end() || found->second->id == input.id) continue;
      finding.their_ids.emplace_back(own_.origins_[at], found->second->id);
      const Evidence evidence = Weigh(input, *found->second, is_keyed || input.is_keyed);
      if (evidence <= finding.evidence && !finding.array.empty()) continue;
      finding.evidence = evidence;
      finding.array = Describe(own_.origins_[at]);
    }
  }

  Evidence Weigh(const Ancestor& own, const Ancestor& other, bool is_keyed) {
    const ProducerFacts &a = own.producer, &b = other.producer;
    if (own.paired_as != 0 && other.paired_as != 0) {
      const bool is_same = own.paired_as == other.paired_as && own.result == other.result;
      return is_same ? Evidence::kNone : Evidence::kDifferent;
    }
    const bool is_held = HoldsBoth(own, other, is_keyed);
    if (a.code == 0 && b.code == 0) return is_held ? Evidence::kKnown : Evidence::kNone;
    if (a.line != b.line && a.code != b.code) {
      if (is_held || origins_->HasRun(b.line)) return Evidence::kKnown;
      return a.code != 0 && b.code != 0 ? Evidence::kUnlike : Evidence::kNone;
    }
    const bool has_inputs = a.has_inputs && b.has_inputs;
    // One rank may have run the line once more, so a count alone proves nothing.
    const bool is_other_run =
        CountAlike(a, b) && a.line == b.line && a.count != b.count &&
        (has_inputs ? a.code != b.code || a.numbers != b.numbers : a.depth != b.depth);
    if (own.result != other.result || is_other_run) return Evidence::kDifferent;
    if (has_inputs) CompareInputs(own, other, is_keyed);
    return is_held ? Evidence::kKnown : Evidence::kNone;
  }

  static bool CountAlike(const ProducerFacts& a, const ProducerFacts& b) {
    return a.is_ordered && b.is_ordered && a.thread == b.thread;
  }

  bool HoldsBoth(const Ancestor& own, const Ancestor& other, bool is_keyed) const {
    const ProducerFacts &a = own.producer, &b = other.producer;
    if (!CountAlike(a, b) || own.name == other.name || held_.count(other.name) == 0) return false;
    // Ranks may fill a dictionary in any order.
    return !(is_keyed && a.line == b.line && used_.count(other.name) != 0);
  }

  const Origins::Locked origins_;
  const History& own_;
  const std::vector<Ancestor>& theirs_;
  std::unordered_set<std::uint64_t> used_, held_;  // Names.
  std::set<std::pair<std::uint32_t, std::uint32_t>> compared_;
};

History::Finding History::Compare(const std::vector<Ancestor>& theirs) const {
  return std::move(Comparison(*this, theirs).finding);
}

void History::AdoptIds(const Finding& finding) {
  const Origins::Locked origins;
  for (const auto& [origin, id] : finding.their_ids)
    origin.producer->adopted_ids[origin.result] = id;
}

}  // namespace jaxmpi
