#include "xla_overlay/net/tag_matcher.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

void Check(const Envelope& envelope, const Activity& activity, int member, std::size_t bytes) {
  activity.CheckSameCall(member, envelope.signature);
  if (envelope.bytes == bytes) return;
  Throw("rank ", activity.ProcessOf(member).rank, " sent ", envelope.bytes, " bytes where ", bytes,
        " were due in ", activity.Describe(), "; install the same jaxmpi on every node");
}

}  // namespace

TagMatcher::Sent TagMatcher::Send(int member, const Envelope& envelope, const std::byte* data,
                                  std::vector<std::byte>& first) {
  const std::size_t enclosed = BytesEnclosed(envelope.bytes);
  if (first.size() < sizeof envelope + enclosed) first.resize(sizeof envelope + enclosed);
  std::memcpy(first.data(), &envelope, sizeof envelope);
  std::copy_n(data, enclosed, first.data() + sizeof envelope);

  const int rank = RankOf(member);
  const std::lock_guard<Lock> lock(lock_);
  Peer& peer = peers_[member];
  int& tag = peer.tag_to;
  std::optional<GroupKey> new_pair;
  if (tag == 0) {
    new_pair = layout_.key.With(layout_.me).With(member);
    tag = network_.tags.Announce(*new_pair, rank);
  }
  peer.bytes_ahead += envelope.bytes;
  const bool waits = ++peer.messages_ahead > network_.tuning.most_messages_ahead ||
                     peer.bytes_ahead - envelope.bytes > network_.tuning.most_bytes_ahead;
  if (waits) peer.messages_ahead = peer.bytes_ahead = 0;
  const auto send = [&](auto method, const std::byte* from, std::size_t bytes) {
    return (network_.library.*method)(from, static_cast<int>(bytes), rank, tag, network_.comm);
  };
  const auto plain = &mpi::Library::Send, confirmed = &mpi::Library::SendConfirmed;
  Sent sent{
      send(waits ? confirmed : plain, first.data(), sizeof envelope + enclosed), {}, new_pair};
  if (!IsEnclosed(envelope.bytes))
    sent.content = send(plain, data + enclosed, envelope.bytes - enclosed);
  return sent;
}

void TagMatcher::PostReceive(int member, Peer& peer) {
  if (peer.posted) return;
  const std::size_t bytes = sizeof(Envelope) + network_.tuning.most_bytes_enclosed;
  if (spare_buffers_.empty()) spare_buffers_.emplace_back(new std::byte[bytes]);
  peer.posted = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  peer.request = network_.library.Receive(peer.posted.get(), static_cast<int>(bytes),
                                          RankOf(member), peer.tag_from, network_.comm);
}

void TagMatcher::Expect(int member) {
  const std::lock_guard<Lock> lock(lock_);
  Peer& peer = peers_[member];
  // What was put aside may be the very message, and then no other would fill the receive.
  if (peer.tag_from != 0 && peer.unexpected.empty()) PostReceive(member, peer);
}

bool TagMatcher::HasMessage(int member, Peer& peer) {
  if (peer.tag_from == 0) {
    const GroupKey pair = layout_.key.With(member).With(layout_.me);
    peer.tag_from = network_.tags.Take(pair).value_or(0);
    if (peer.tag_from == 0) return false;
  }
  PostReceive(member, peer);
  return network_.library.Test(peer.request);
}

std::optional<mpi::Handle> TagMatcher::Unpack(int member, Peer& peer, std::byte* to,
                                              std::size_t bytes) {
  const std::byte* first = spare_buffers_.emplace_back(std::move(peer.posted)).get();
  const std::size_t enclosed = BytesEnclosed(bytes);
  std::copy_n(first + sizeof(Envelope), enclosed, to);
  if (IsEnclosed(bytes)) return std::nullopt;
  return network_.library.Receive(to + enclosed, static_cast<int>(bytes - enclosed), RankOf(member),
                                  peer.tag_from, network_.comm);
}

bool TagMatcher::Take(int member, const Activity& activity, std::byte* data, std::size_t bytes,
                      std::optional<Transfer>& rest) {
  const auto is_ours = [&](const Envelope& envelope) {
    return envelope.match_key == activity.match_key;
  };
  const std::lock_guard<Lock> lock(lock_);
  Peer& peer = peers_[member];
  for (auto early = peer.unexpected.begin(); early != peer.unexpected.end(); ++early) {
    if (!is_ours(early->envelope)) continue;
    Check(early->envelope, activity, member, bytes);
    if (IsEnclosed(bytes)) {
      std::copy_n(early->transfer.aside.data(), bytes, data);
    } else {
      rest = std::move(early->transfer);
    }
    peer.unexpected.erase(early);
    return true;
  }

  if (!HasMessage(member, peer)) return false;
  peer.messages_ahead = peer.bytes_ahead = 0;
  Envelope envelope;
  std::memcpy(&envelope, peer.posted.get(), sizeof envelope);
  if (is_ours(envelope)) {
    Check(envelope, activity, member, bytes);
    if (const auto request = Unpack(member, peer, data, bytes)) rest = Transfer{*request, {}};
    return true;
  }
  Transfer& transfer = peer.unexpected.emplace_back(Unexpected{envelope, {}}).transfer;
  transfer.aside.resize(envelope.bytes);
  transfer.request = Unpack(member, peer, transfer.aside.data(), envelope.bytes).value_or(0);
  return false;
}

}  // namespace jaxmpi
