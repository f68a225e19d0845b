#include "xla_overlay/net/control_channel.h"

namespace jaxmpi {

constexpr Seconds kOverdue{1};

ControlChannel::ControlChannel(int rank) : rank_(rank) {
  // An answer's key holds its question's subject.
  On(Subject::kAnswer, [this](const Header& header, const std::string& text) {
    Debt& debt = debts_[{header.sender, static_cast<Subject>(header.key.low)}];
    debt = {debt.answers - 1, Now()};
    if (answers_.count(header.value) != 0) answers_[header.value] = text;
  });
}

void ControlChannel::Send(int rank, Subject subject, std::int64_t value, GroupKey key,
                          const std::string& text) {
  const Lock lock(mutex_);
  Transmit(rank, {subject, rank_, value, key, text.size()}, text);
}

std::int64_t ControlChannel::Ask(int rank, Subject subject, const std::string& text) {
  const Lock lock(mutex_);
  if (Debt& debt = debts_[{rank, subject}]; debt.answers++ == 0) debt.since = Now();
  answers_[++last_asked_].reset();
  Send(rank, subject, last_asked_, {}, text);
  return last_asked_;
}

void ControlChannel::Reply(const Header& question, const std::string& text) {
  const GroupKey subject{0, static_cast<std::uint64_t>(question.subject)};
  Send(question.sender, Subject::kAnswer, question.value, subject, text);
}

std::optional<std::string> ControlChannel::TakeAnswer(std::int64_t number) {
  const Lock lock(mutex_);
  return answers_.at(number) ? answers_.extract(number).mapped() : std::nullopt;
}

void ControlChannel::Forget(std::int64_t number) {
  const Lock lock(mutex_);
  answers_.erase(number);
}

bool ControlChannel::IsOverdue(int rank, Subject subject) {
  const Lock lock(mutex_);
  const Debt& debt = debts_[{rank, subject}];
  return debt.answers != 0 && Now() - debt.since > kOverdue;
}

bool ControlChannel::Poll() {
  const Lock lock(mutex_);
  return Progress();
}

}  // namespace jaxmpi
