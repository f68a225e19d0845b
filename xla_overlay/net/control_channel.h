// Small control messages between processes, on tag 0 of the job's communicator.
//
// Data travels on peer. A sender picks a tag that it has not yet used towards that process and
// announces it here, so only a channel's two ends take part and no two channels ever match.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "xla_overlay/base/wait.h"
#include "xla_overlay/mpi/library.h"

namespace jaxmpi {

class ControlChannel {
 public:
  ControlChannel(mpi::Library& library, mpi::Handle comm, int rank);

  int AnnounceTag(GroupKey pair, int rank);
  std::optional<int> TakeTag(GroupKey pair);
  // Whether its other end has received the announcement.
  bool IsAnnounced(GroupKey pair);

  // Whether `rank` has said a farewell that this process has not. It is asked on the first call.
  bool HasLeft(int rank);
  void SayFarewell();
  // Tells a rank that has left that it is awaited. There `TakeRecall` is then true, once.
  void Recall(int rank);
  bool TakeRecall();

  // A rank answers only while one of its threads polls. One that is busy for long is asked nothing
  // more, so that questions do not pile up there: `Ask` then returns nothing.
  static constexpr std::size_t kLongestText = 4096;
  using Responder = std::function<std::string(const std::string& question)>;
  void AnswerWith(Responder responder) { responder_ = std::move(responder); }
  std::optional<std::int64_t> Ask(int rank, const std::string& question);
  std::optional<std::string> TakeAnswer(std::int64_t asked);
  void Forget(std::int64_t asked);

  // Asks for leave to report a long wait. A rank grants it once in the ballot's period. The answer
  // is taken as above, and is not empty if it is yes.
  std::int64_t AskToReport(int rank, const Ballot& ballot);

  // A letter may be long. The reader gets it on a thread that polls.
  using Reader = std::function<void(int rank, std::string letter)>;
  void DeliverTo(Reader reader) { reader_ = std::move(reader); }
  void Post(int rank, std::string letter);

  // A number for a key. The counter gets it on a thread that polls.
  struct Count {
    enum State : std::uint8_t { kWaits, kGoesOn, kHasFailed };  // Of its sender.

    std::uint64_t key;
    std::int64_t value;
    State state;
  };
  using Counter = std::function<void(int rank, const Count& count)>;
  void CountWith(Counter counter) { counter_ = std::move(counter); }
  void Tell(int rank, const Count& count);

  // Handles what has arrived. True once no message is known to be on its way.
  bool Poll();

 private:
  enum class Subject : std::int32_t {
    kTag,
    kQuestion,
    kFarewell,
    kRecall,
    kAsk,
    kAskToReport,
    kAnswer,
    kLetter,
    kCount
  };
  struct Message {
    GroupKey pair;
    Subject subject = Subject::kTag;
    std::int32_t sender = 0;
    std::int64_t value = 0;      // A tag, a count of farewells, a question's number or a length.
    std::size_t text_bytes = 0;  // They follow.
  };
  struct Outgoing {
    GroupKey pair;
    std::string bytes;
    mpi::Handle request = 0;
  };
  struct Incoming {
    int rank;
    std::string letter;
    mpi::Handle request = 0;
  };
  struct Peer {
    int last_tag = 0;
    std::int64_t asked_at = -1;            // Our farewells when we last asked about its own.
    std::int64_t farewells = 0;            // Its own, as far as we know.
    std::optional<std::int64_t> question;  // Its farewells when it asked; not yet answered.
    int unanswered = 0;
    Seconds silent_since{};
  };

  void Send(int rank, Subject subject, std::int64_t value, GroupKey pair = {},
            const std::string& text = "");
  void SendBytes(int rank, GroupKey pair, std::string bytes);
  std::int64_t SendQuestion(int rank, Subject subject, const std::string& text);
  void Handle(const Message& message, const std::string& text);
  void Answer(int rank, Peer& peer);

  mpi::Library& library_;
  const mpi::Handle comm_;
  const int rank_;
  const int max_tag_;

  std::mutex mutex_;  // Held only across MPI calls that return at once.
  std::list<Outgoing> outgoing_;
  std::list<Incoming> incoming_;
  std::map<GroupKey, int> tags_;
  std::map<int, Peer> peers_;
  std::int64_t farewells_ = 0;
  bool recalled_ = false;
  Responder responder_;
  Reader reader_;
  Counter counter_;
  std::int64_t last_asked_ = 0;
  std::array<Seconds, kOccasionCount> next_report_{};
  std::map<std::int64_t, std::optional<std::string>> answers_;
};

}  // namespace jaxmpi
