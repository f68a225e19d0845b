// All messages between processes that are not data, in one format. A process hears them only while
// one of its threads polls. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "xla_overlay/base/clock.h"
#include "xla_overlay/base/layout.h"

namespace jaxmpi {

enum class Subject : std::uint8_t {
  kAnswer,
  kTag,           // net/tags.h
  kAskIfLeft,     // monitor/departures.h
  kHasLeft,       // The same.
  kRecall,        // The same.
  kWaits,         // monitor/deadlock_detector.h
  kAskToReport,   // monitor/election.h
  kStatus,        // monitor/status_service.h
  kTransferCount  // monitor/transfer_check.h
};

class ControlChannel {
 public:
  struct Header {
    Subject subject = Subject::kAnswer;
    int sender = 0;
    std::int64_t value = 0;  // Of a question and its answer, their number.
    GroupKey key;
    std::size_t text_bytes = 0;
  };
  // It runs on a thread that polls, one at a time. It may send, so no thread may call the channel
  // while it holds a lock that a handler takes.
  using Handler = std::function<void(const Header& header, const std::string& text)>;

  explicit ControlChannel(int rank);
  virtual ~ControlChannel() = default;

  void On(Subject subject, Handler handler) { handlers_[subject] = std::move(handler); }
  void Send(int rank, Subject subject, std::int64_t value, GroupKey key = {},
            const std::string& text = "");

  // Returns a number, by which the asker must take the answer or forget it.
  std::int64_t Ask(int rank, Subject subject, const std::string& text);
  void Reply(const Header& question, const std::string& text);
  std::optional<std::string> TakeAnswer(std::int64_t number);
  void Forget(std::int64_t number);
  // Whether it has owed an answer on that subject for a second. More would only pile up there.
  bool IsOverdue(int rank, Subject subject);

  // Handles what has arrived. True once no message is known to be on its way.
  bool Poll();

 protected:
  using Lock = std::lock_guard<std::recursive_mutex>;

  // These two are called with the lock held, and return at once.
  virtual void Transmit(int rank, const Header& header, const std::string& text) = 0;
  virtual bool Progress() = 0;
  void Handle(const Header& header, const std::string& text) {
    handlers_.at(header.subject)(header, text);
  }

  std::recursive_mutex mutex_;

 private:
  struct Debt {
    int answers = 0;
    Seconds since{};
  };

  const int rank_;
  std::map<Subject, Handler> handlers_;
  std::int64_t last_asked_ = 0;
  std::map<std::int64_t, std::optional<std::string>> answers_;
  std::map<std::pair<int, Subject>, Debt> debts_;
};

// Plain values as a message's text.
template <typename Plain>
std::string Pack(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Plain>
Plain Unpack(const std::string& text, std::size_t at = 0) {
  Plain value{};
  text.copy(reinterpret_cast<char*>(&value), sizeof value, at);
  return value;
}

}  // namespace jaxmpi
