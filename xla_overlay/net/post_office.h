// Small control messages between processes, on tag 0 of the job's communicator.
//
// Data travels on channels. A sender picks a tag that it has not yet used towards that process and
// announces it here, so only a channel's two ends take part and no two channels ever match.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "xla_overlay/base/layout.h"
#include "xla_overlay/mpi/library.h"

namespace jaxmpi {

class PostOffice {
 public:
  PostOffice(mpi::Library& library, mpi::Handle comm, int rank);

  int OpenChannel(GroupKey channel, int rank);
  std::optional<int> TakeChannel(GroupKey channel);

  // Whether `rank` has said a farewell that this process has not. It is asked on the first call.
  bool HasLeft(int rank);
  void SayFarewell();
  // Tells a rank that has left that it is awaited. There `TakeRecall` is then true, once.
  void Recall(int rank);
  bool TakeRecall();

  // Handles what has arrived. True once every message sent has been received.
  bool Poll();

 private:
  enum class Subject : std::int32_t { kChannel, kQuestion, kFarewell, kRecall };
  struct Message {
    GroupKey channel;
    Subject subject = Subject::kChannel;
    std::int32_t sender = 0;
    std::int64_t value = 0;  // A tag, or a count of farewells.
  };
  struct Outgoing {
    Message message;
    mpi::Handle request = 0;
  };
  struct Peer {
    int last_tag = 0;
    std::int64_t asked_at = -1;            // Our farewells when we last asked about its own.
    std::int64_t farewells = 0;            // Its own, as far as we know.
    std::optional<std::int64_t> question;  // Its farewells when it asked; not yet answered.
  };

  void Send(int rank, Subject subject, std::int64_t value, GroupKey channel = {});
  void Answer(int rank, Peer& peer);

  mpi::Library& library_;
  const mpi::Handle comm_;
  const int rank_;
  const int max_tag_;

  std::mutex mutex_;  // Held only across MPI calls that return at once.
  std::list<Outgoing> outgoing_;
  std::map<GroupKey, int> channels_;
  std::map<int, Peer> peers_;
  std::int64_t farewells_ = 0;
  bool recalled_ = false;
};

}  // namespace jaxmpi
