#include "xla_overlay/monitor/shared_control.h"

#include <thread>

namespace jaxmpi {

constexpr GroupKey kInboxes{0, 1};  // No group's.

void SharedControl::Inbox::lock() {
  while (is_locked.exchange(true)) std::this_thread::yield();
}

SharedControl::SharedControl(Arena& arena, const Roster& roster)
    : ControlChannel(roster.process),
      inboxes_(reinterpret_cast<Inbox*>(
          arena.Find(kInboxes, roster.processes.size() * sizeof(Inbox)).data)),
      own_(inboxes_[roster.process]) {}

void SharedControl::Transmit(int rank, const Header& header, const std::string& text) {
  unsent_[rank].push_back(Pack(header) + text);
  Flush();
}

bool SharedControl::Flush() {
  for (auto entry = unsent_.begin(); entry != unsent_.end();) {
    auto& [rank, messages] = *entry;
    Inbox& inbox = inboxes_[rank];
    const std::lock_guard<Inbox> lock(inbox);
    while (!messages.empty() && inbox.used + messages.front().size() <= sizeof inbox.bytes) {
      inbox.used += messages.front().copy(inbox.bytes + inbox.used, std::string::npos);
      messages.pop_front();
    }
    entry = messages.empty() ? unsent_.erase(entry) : std::next(entry);
  }
  return unsent_.empty();
}

bool SharedControl::Progress() {
  std::string arrived;
  if (own_.used != 0) {
    const std::lock_guard<Inbox> lock(own_);
    arrived.assign(own_.bytes, own_.used.exchange(0));
  }
  for (std::size_t at = 0; at < arrived.size();) {
    const auto header = Unpack<Header>(arrived, at);
    Handle(header, arrived.substr(at + sizeof header, header.text_bytes));
    at += sizeof header + header.text_bytes;
  }
  return Flush();
}

}  // namespace jaxmpi
