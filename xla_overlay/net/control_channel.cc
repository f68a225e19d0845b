#include "xla_overlay/net/control_channel.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace jaxmpi {
namespace {

using Lock = std::lock_guard<std::recursive_mutex>;

constexpr int kControlTag = 0;
constexpr std::size_t kMostEnclosed = 4096;  // A longer text follows its header.
constexpr Seconds kOverdue{1};

}  // namespace

ControlChannel::ControlChannel(mpi::Library& library, mpi::Handle comm, int rank)
    : library_(library), comm_(comm), rank_(rank) {
  // An answer's key holds its question's subject.
  On(Subject::kAnswer, [this](const Header& header, const std::string& text) {
    Debt& debt = debts_[{header.sender, static_cast<Subject>(header.key.low)}];
    debt = {debt.answers - 1, Now()};
    if (answers_.count(header.value) != 0) answers_[header.value] = text;
  });
}

void ControlChannel::Send(int rank, Subject subject, std::int64_t value, GroupKey key,
                          const std::string& text) {
  const Header header{subject, rank_, value, key, text.size()};
  const bool is_enclosed = text.size() <= kMostEnclosed;
  const Lock lock(mutex_);
  SendBytes(rank, header, Pack(header) + (is_enclosed ? text : ""));
  if (!is_enclosed) SendBytes(rank, header, text);
}

void ControlChannel::SendBytes(int rank, const Header& header, std::string bytes) {
  Transfer& sent = outgoing_.emplace_back(Transfer{header, std::move(bytes)});
  sent.request = library_.SendConfirmed(sent.bytes.data(), static_cast<int>(sent.bytes.size()),
                                        rank, kControlTag, comm_);
}

bool ControlChannel::IsDelivered(GroupKey key) {
  const Lock lock(mutex_);
  return std::none_of(outgoing_.begin(), outgoing_.end(),
                      [&](const Transfer& sent) { return sent.header.key == key; });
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
  char bytes[sizeof(Header) + kMostEnclosed];
  while (library_.TakeFromAny(bytes, sizeof bytes, kControlTag, comm_)) {
    Header header;
    std::memcpy(&header, bytes, sizeof header);
    if (header.text_bytes <= kMostEnclosed) {
      handlers_.at(header.subject)(header, {bytes + sizeof header, header.text_bytes});
      continue;
    }
    // MPI keeps a sender's messages in order, so this receive gets the text.
    Transfer& in = incoming_.emplace_back(Transfer{header, std::string(header.text_bytes, '\0')});
    in.request = library_.Receive(in.bytes.data(), static_cast<int>(in.bytes.size()), header.sender,
                                  kControlTag, comm_);
  }
  incoming_.remove_if([this](Transfer& in) {
    const bool is_here = library_.Test(in.request);
    if (is_here) handlers_.at(in.header.subject)(in.header, in.bytes);
    return is_here;
  });
  outgoing_.remove_if([this](Transfer& sent) { return library_.Test(sent.request); });
  return outgoing_.empty() && incoming_.empty();
}

}  // namespace jaxmpi
