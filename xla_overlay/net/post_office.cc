#include "xla_overlay/net/post_office.h"

#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {

constexpr int kControlTag = 0;

PostOffice::PostOffice(mpi::Library& library, mpi::Handle comm, int rank)
    : library_(library), comm_(comm), rank_(rank), max_tag_(library.MaxTag()) {}

void PostOffice::Send(int rank, Subject subject, std::int64_t value, GroupKey channel) {
  Outgoing& sent = outgoing_.emplace_back(Outgoing{{channel, subject, rank_, value}});
  sent.request = library_.SendConfirmed(&sent.message, sizeof(Message), rank, kControlTag, comm_);
}

int PostOffice::OpenChannel(GroupKey channel, int rank) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Peer& peer = peers_[rank];
  if (peer.last_tag == max_tag_) {
    Throw("all ", max_tag_, " MPI tags towards rank ", rank, " are in use; reuse meshes");
  }
  Send(rank, Subject::kChannel, ++peer.last_tag, channel);
  return peer.last_tag;
}

std::optional<int> PostOffice::TakeChannel(GroupKey channel) {
  Poll();
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto entry = channels_.extract(channel);
  return entry ? std::optional<int>(entry.mapped()) : std::nullopt;
}

bool PostOffice::HasLeft(int rank) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Peer& peer = peers_[rank];
  if (peer.asked_at != farewells_) {
    peer.asked_at = farewells_;
    Send(rank, Subject::kQuestion, farewells_);
  }
  return peer.farewells > farewells_;
}

// Only those who asked are told: telling everyone would take ranks² messages.
void PostOffice::Answer(int rank, Peer& peer) {
  if (!peer.question || *peer.question >= farewells_) return;
  peer.question.reset();
  Send(rank, Subject::kFarewell, farewells_);
}

void PostOffice::SayFarewell() {
  const std::lock_guard<std::mutex> lock(mutex_);
  ++farewells_;
  for (auto& [rank, peer] : peers_) Answer(rank, peer);
}

void PostOffice::Recall(int rank) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Send(rank, Subject::kRecall, 0);
}

bool PostOffice::TakeRecall() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return std::exchange(recalled_, false);
}

bool PostOffice::Poll() {
  const std::lock_guard<std::mutex> lock(mutex_);
  Message incoming;
  while (library_.TakeFromAny(&incoming, sizeof incoming, kControlTag, comm_)) {
    if (incoming.subject == Subject::kChannel) {
      channels_[incoming.channel] = static_cast<int>(incoming.value);
    } else if (incoming.subject == Subject::kFarewell) {
      peers_[incoming.sender].farewells = incoming.value;
    } else if (incoming.subject == Subject::kRecall) {
      recalled_ = true;
    } else {
      Peer& peer = peers_[incoming.sender];
      peer.question = incoming.value;
      Answer(incoming.sender, peer);
    }
  }
  outgoing_.remove_if([this](Outgoing& sent) { return library_.Test(sent.request); });
  return outgoing_.empty();
}

}  // namespace jaxmpi
