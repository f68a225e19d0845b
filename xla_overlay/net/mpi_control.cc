#include "xla_overlay/net/mpi_control.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace jaxmpi {

constexpr int kControlTag = 0;
constexpr std::size_t kMostEnclosed = 4096;  // A longer text follows its header.

void MpiControl::Transmit(int rank, const Header& header, const std::string& text) {
  const bool is_enclosed = text.size() <= kMostEnclosed;
  SendBytes(rank, header, Pack(header) + (is_enclosed ? text : ""));
  if (!is_enclosed) SendBytes(rank, header, text);
}

void MpiControl::SendBytes(int rank, const Header& header, std::string bytes) {
  Transfer& sent = outgoing_.emplace_back(Transfer{header, std::move(bytes)});
  sent.request = library_.SendConfirmed(sent.bytes.data(), static_cast<int>(sent.bytes.size()),
                                        rank, kControlTag, comm_);
}

bool MpiControl::IsDelivered(GroupKey key) {
  const Lock lock(mutex_);
  return std::none_of(outgoing_.begin(), outgoing_.end(),
                      [&](const Transfer& sent) { return sent.header.key == key; });
}

bool MpiControl::Progress() {
  char bytes[sizeof(Header) + kMostEnclosed];
  while (library_.TakeFromAny(bytes, sizeof bytes, kControlTag, comm_)) {
    Header header;
    std::memcpy(&header, bytes, sizeof header);
    if (header.text_bytes <= kMostEnclosed) {
      Handle(header, {bytes + sizeof header, header.text_bytes});
      continue;
    }
    // MPI keeps a sender's messages in order, so this receive gets the text.
    Transfer& in = incoming_.emplace_back(Transfer{header, std::string(header.text_bytes, '\0')});
    in.request = library_.Receive(in.bytes.data(), static_cast<int>(in.bytes.size()), header.sender,
                                  kControlTag, comm_);
  }
  incoming_.remove_if([this](Transfer& in) {
    const bool is_here = library_.Test(in.request);
    if (is_here) Handle(in.header, in.bytes);
    return is_here;
  });
  outgoing_.remove_if([this](Transfer& sent) { return library_.Test(sent.request); });
  return outgoing_.empty() && incoming_.empty();
}

}  // namespace jaxmpi
