#include "xla_overlay/net/control_channel.h"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {

constexpr int kControlTag = 0;
constexpr std::chrono::seconds kOverdue{1};

ControlChannel::ControlChannel(mpi::Library& library, mpi::Handle comm, int rank)
    : library_(library), comm_(comm), rank_(rank), max_tag_(library.MaxTag()) {}

void ControlChannel::Send(int rank, Subject subject, std::int64_t value, GroupKey pair,
                          const std::string& text) {
  const Message message{pair, subject, rank_, value, text.size()};
  SendBytes(rank, pair,
            std::string(reinterpret_cast<const char*>(&message), sizeof message) + text);
}

void ControlChannel::SendBytes(int rank, GroupKey pair, std::string bytes) {
  Outgoing& sent = outgoing_.emplace_back(Outgoing{pair, std::move(bytes)});
  sent.request = library_.SendConfirmed(sent.bytes.data(), static_cast<int>(sent.bytes.size()),
                                        rank, kControlTag, comm_);
}

int ControlChannel::AnnounceTag(GroupKey pair, int rank) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Peer& peer = peers_[rank];
  if (peer.last_tag == max_tag_) {
    Throw("all ", max_tag_, " MPI tags towards rank ", rank, " are in use; reuse meshes");
  }
  Send(rank, Subject::kTag, ++peer.last_tag, pair);
  return peer.last_tag;
}

std::optional<int> ControlChannel::TakeTag(GroupKey pair) {
  Poll();
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto entry = tags_.extract(pair);
  return entry ? std::optional<int>(entry.mapped()) : std::nullopt;
}

bool ControlChannel::IsAnnounced(GroupKey pair) {
  Poll();
  const std::lock_guard<std::mutex> lock(mutex_);
  return std::none_of(outgoing_.begin(), outgoing_.end(),
                      [&](const Outgoing& sent) { return sent.pair == pair; });
}

bool ControlChannel::HasLeft(int rank) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Peer& peer = peers_[rank];
  if (peer.asked_at != farewells_) {
    peer.asked_at = farewells_;
    Send(rank, Subject::kQuestion, farewells_);
  }
  return peer.farewells > farewells_;
}

// Only those who asked are told: telling everyone would take ranks² messages.
void ControlChannel::Answer(int rank, Peer& peer) {
  if (!peer.question || *peer.question >= farewells_) return;
  peer.question.reset();
  Send(rank, Subject::kFarewell, farewells_);
}

void ControlChannel::SayFarewell() {
  const std::lock_guard<std::mutex> lock(mutex_);
  ++farewells_;
  for (auto& [rank, peer] : peers_) Answer(rank, peer);
}

void ControlChannel::Recall(int rank) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Send(rank, Subject::kRecall, 0);
}

bool ControlChannel::TakeRecall() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return std::exchange(recalled_, false);
}

std::int64_t ControlChannel::SendQuestion(int rank, Subject subject, const std::string& text) {
  Peer& peer = peers_[rank];
  if (peer.unanswered++ == 0) peer.silent_since = Now();
  answers_[++last_asked_].reset();
  Send(rank, subject, last_asked_, {}, text);
  return last_asked_;
}

std::optional<std::int64_t> ControlChannel::Ask(int rank, const std::string& question) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const Peer& peer = peers_[rank];
  if (peer.unanswered != 0 && Now() - peer.silent_since > kOverdue) return std::nullopt;
  return SendQuestion(rank, Subject::kAsk, question);
}

std::int64_t ControlChannel::AskToReport(int rank, const Ballot& ballot) {
  const std::lock_guard<std::mutex> lock(mutex_);
  return SendQuestion(rank, Subject::kAskToReport,
                      Join(static_cast<int>(ballot.occasion), " ", ballot.period.count()));
}

// MPI keeps the two messages in order.
void ControlChannel::Post(int rank, std::string letter) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Send(rank, Subject::kLetter, static_cast<std::int64_t>(letter.size()));
  SendBytes(rank, {}, std::move(letter));
}

void ControlChannel::Tell(int rank, const Count& count) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Send(rank, Subject::kCount, count.value, {count.key, count.state});
}

std::optional<std::string> ControlChannel::TakeAnswer(std::int64_t asked) {
  const std::lock_guard<std::mutex> lock(mutex_);
  return answers_.at(asked) ? answers_.extract(asked).mapped() : std::nullopt;
}

void ControlChannel::Forget(std::int64_t asked) {
  const std::lock_guard<std::mutex> lock(mutex_);
  answers_.erase(asked);
}

void ControlChannel::Handle(const Message& message, const std::string& text) {
  Peer& peer = peers_[message.sender];
  switch (message.subject) {
    case Subject::kTag: tags_[message.pair] = static_cast<int>(message.value); break;
    case Subject::kFarewell: peer.farewells = message.value; break;
    case Subject::kRecall: recalled_ = true; break;
    case Subject::kQuestion:
      peer.question = message.value;
      Answer(message.sender, peer);
      break;
    case Subject::kAsk:
      Send(message.sender, Subject::kAnswer, message.value, {}, responder_(text));
      break;
    case Subject::kAskToReport: {
      std::size_t occasion = 0;
      double period = 0;
      std::istringstream(text) >> occasion >> period;
      const bool is_due = Now() >= next_report_.at(occasion);
      if (is_due) next_report_[occasion] = Now() + Seconds(period);
      Send(message.sender, Subject::kAnswer, message.value, {}, is_due ? "yes" : "");
      break;
    }
    case Subject::kLetter: {
      Incoming& in =
          incoming_.emplace_back(Incoming{message.sender, std::string(message.value, '\0')});
      in.request = library_.Receive(in.letter.data(), static_cast<int>(message.value), in.rank,
                                    kControlTag, comm_);
      break;
    }
    case Subject::kCount:
      counter_(message.sender,
               {message.pair.high, message.value, static_cast<Count::State>(message.pair.low)});
      break;
    case Subject::kAnswer:
      --peer.unanswered;
      peer.silent_since = Now();
      if (answers_.count(message.value) != 0) answers_[message.value] = text;
      break;
  }
}

bool ControlChannel::Poll() {
  const std::lock_guard<std::mutex> lock(mutex_);
  char incoming[sizeof(Message) + kLongestText];
  while (library_.TakeFromAny(incoming, sizeof incoming, kControlTag, comm_)) {
    Message message;
    std::memcpy(&message, incoming, sizeof message);
    Handle(message, {incoming + sizeof message, message.text_bytes});
  }
  outgoing_.remove_if([this](Outgoing& sent) { return library_.Test(sent.request); });
  incoming_.remove_if([this](Incoming& in) {
    const bool is_here = library_.Test(in.request);
    if (is_here) reader_(in.rank, std::move(in.letter));
    return is_here;
  });
  return outgoing_.empty() && incoming_.empty();
}

}  // namespace jaxmpi
