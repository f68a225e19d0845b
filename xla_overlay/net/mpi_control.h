// The control channel over MPI, on tag 0 of the job's communicator.
#pragma once

#include <list>

#include "xla_overlay/mpi/library.h"
#include "xla_overlay/net/control_channel.h"

namespace jaxmpi {

class MpiControl final : public ControlChannel {
 public:
  MpiControl(mpi::Library& library, mpi::Handle comm, int rank)
      : ControlChannel(rank), library_(library), comm_(comm) {}

  // Whether all messages with that key have been received.
  bool IsDelivered(GroupKey key);

 private:
  struct Transfer {
    Header header;
    std::string bytes;
    mpi::Handle request = 0;
  };

  void Transmit(int rank, const Header& header, const std::string& text) override;
  bool Progress() override;
  void SendBytes(int rank, const Header& header, std::string bytes);

  mpi::Library& library_;
  const mpi::Handle comm_;
  std::list<Transfer> outgoing_, incoming_;
};

}  // namespace jaxmpi
