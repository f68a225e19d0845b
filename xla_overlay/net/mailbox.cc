#include "xla_overlay/net/mailbox.h"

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

Mailbox::Sent Mailbox::Send(int member, const Envelope& envelope, const std::byte* data,
                            std::vector<std::byte>& letter) {
  const std::size_t enclosed = BytesEnclosed(envelope.bytes);
  if (letter.size() < sizeof envelope + enclosed) letter.resize(sizeof envelope + enclosed);
  std::memcpy(letter.data(), &envelope, sizeof envelope);
  std::copy_n(data, enclosed, letter.data() + sizeof envelope);

  const int rank = RankOf(member);
  const std::lock_guard<Lock> lock(lock_);
  int& tag = channels_[member].tag_to;
  std::optional<GroupKey> new_channel;
  if (tag == 0) {
    new_channel = layout_.key.With(layout_.me).With(member);
    tag = network_.post_office.OpenChannel(*new_channel, rank);
  }
  const auto send = [&](const std::byte* from, std::size_t bytes) {
    return network_.library.Send(from, static_cast<int>(bytes), rank, tag, network_.comm);
  };
  Sent sent{send(letter.data(), sizeof envelope + enclosed), std::nullopt, new_channel};
  if (!IsEnclosed(envelope.bytes)) sent.content = send(data + enclosed, envelope.bytes - enclosed);
  return sent;
}

void Mailbox::PostInbox(int member, Channels& channels) {
  if (channels.inbox) return;
  const std::size_t bytes = sizeof(Envelope) + network_.tuning.most_bytes_enclosed;
  if (spare_inboxes_.empty()) spare_inboxes_.emplace_back(new std::byte[bytes]);
  channels.inbox = std::move(spare_inboxes_.back());
  spare_inboxes_.pop_back();
  channels.request = network_.library.Receive(channels.inbox.get(), static_cast<int>(bytes),
                                              RankOf(member), channels.tag_from, network_.comm);
}

void Mailbox::Expect(int member) {
  const std::lock_guard<Lock> lock(lock_);
  Channels& channels = channels_[member];
  // What was put aside may be the very message, and then no other would fill the receive.
  if (channels.tag_from != 0 && channels.parcels.empty()) PostInbox(member, channels);
}

bool Mailbox::HasLetter(int member, Channels& channels) {
  if (channels.tag_from == 0) {
    const GroupKey channel = layout_.key.With(member).With(layout_.me);
    channels.tag_from = network_.post_office.TakeChannel(channel).value_or(0);
    if (channels.tag_from == 0) return false;
  }
  PostInbox(member, channels);
  return network_.library.Test(channels.request);
}

std::optional<mpi::Handle> Mailbox::Unpack(int member, Channels& channels, std::byte* to,
                                           std::size_t bytes) {
  const std::byte* letter = spare_inboxes_.emplace_back(std::move(channels.inbox)).get();
  const std::size_t enclosed = BytesEnclosed(bytes);
  std::copy_n(letter + sizeof(Envelope), enclosed, to);
  if (IsEnclosed(bytes)) return std::nullopt;
  return network_.library.Receive(to + enclosed, static_cast<int>(bytes - enclosed), RankOf(member),
                                  channels.tag_from, network_.comm);
}

bool Mailbox::Take(int member, const Activity& activity, std::byte* data, std::size_t bytes,
                   std::optional<Transfer>& rest) {
  const auto is_ours = [&](const Envelope& envelope) { return envelope.ticket == activity.ticket; };
  const std::lock_guard<Lock> lock(lock_);
  Channels& channels = channels_[member];
  for (auto parcel = channels.parcels.begin(); parcel != channels.parcels.end(); ++parcel) {
    if (!is_ours(parcel->envelope)) continue;
    Check(parcel->envelope, activity, member, bytes);
    if (IsEnclosed(bytes)) {
      std::copy_n(parcel->transfer.aside.data(), bytes, data);
    } else {
      rest = std::move(parcel->transfer);
    }
    channels.parcels.erase(parcel);
    return true;
  }

  if (!HasLetter(member, channels)) return false;
  Envelope envelope;
  std::memcpy(&envelope, channels.inbox.get(), sizeof envelope);
  if (is_ours(envelope)) {
    Check(envelope, activity, member, bytes);
    if (const auto request = Unpack(member, channels, data, bytes)) rest = Transfer{*request, {}};
    return true;
  }
  Transfer& transfer = channels.parcels.emplace_back(Parcel{envelope, {}}).transfer;
  transfer.aside.resize(envelope.bytes);
  transfer.request = Unpack(member, channels, transfer.aside.data(), envelope.bytes).value_or(0);
  return false;
}

}  // namespace jaxmpi
