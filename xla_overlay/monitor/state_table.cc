#include "xla_overlay/monitor/state_table.h"

#include <algorithm>

namespace jaxmpi {
namespace {

constexpr GroupKey kKey{};  // No group's.

std::vector<int> ProcessesOnNode(const Roster& roster) {
  std::vector<int> found;
  for (int process = 0; process < static_cast<int>(roster.processes.size()); ++process) {
    if (roster.processes[process].node == roster.processes[roster.process].node)
      found.push_back(process);
  }
  return found;
}

}  // namespace

StateTable::StateTable(Arena& arena, const Roster& roster)
    : arena_(arena),
      processes_(ProcessesOnNode(roster)),
      header_(*reinterpret_cast<Header*>(
          arena.Find(kKey, sizeof(Header) + processes_.size() * sizeof(Row)).data)),
      own_((*this)[roster.process]) {}

bool StateTable::Has(int process) const {
  return std::binary_search(processes_.begin(), processes_.end(), process);
}

StateTable::Row& StateTable::operator[](int process) const {
  const auto found = std::lower_bound(processes_.begin(), processes_.end(), process);
  return reinterpret_cast<Row*>(&header_ + 1)[found - processes_.begin()];
}

bool StateTable::ClaimFailure(int status) const {
  int none = 0;
  return header_.failure_status.compare_exchange_strong(none, status);
}

bool StateTable::ClaimReport(const Ballot& ballot) const {
  std::atomic<Seconds>& due = header_.next_report[static_cast<int>(ballot.occasion)];
  Seconds next = due;
  return Now() >= next && due.compare_exchange_strong(next, Now() + ballot.period);
}

bool StateTable::IsAsked(Topic topic) const {
  const Entry& entry = own_.entries[static_cast<int>(topic)];
  return entry.asked.load() > entry.answered.load();
}

void StateTable::Answer(Topic topic, const std::string& text) {
  const std::lock_guard<std::mutex> lock(writing_);
  Entry& entry = own_.entries[static_cast<int>(topic)];
  entry.version |= 1;
  if (text.size() > entry.room) entry.offset = arena_.Reserve(entry.room = 2 * text.size());
  entry.bytes = text.size();
  entry.answered = Now();
  arena_.Write(entry.offset, text);
  ++entry.version;
}

std::optional<std::string> StateTable::AnswerSince(int process, Topic topic, Seconds since) const {
  const Entry& entry = EntryOf(process, topic);
  const std::uint64_t version = entry.version;
  if (version % 2 != 0 || entry.answered.load() <= since) return std::nullopt;
  std::string text = arena_.Read(entry.offset, entry.bytes);
  return entry.version == version ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace jaxmpi
