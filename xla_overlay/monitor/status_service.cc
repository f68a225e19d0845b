#include "xla_overlay/monitor/status_service.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kDelegates = 2;
constexpr Seconds kPythonAnswers{0.5}, kThereAndBack{0.35};
constexpr Seconds kLongestTask{4}, kLongestCheck{1}, kLongestDelivery{5};
// A new connection takes several calls, and Open MPI reads its sockets only in some.
constexpr int kPollsInCheck = 16;

bool IsOwnUser(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

void SendAndClose(int connection, const std::string& text) {
  const timeval limit{1, 0};
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  shutdown(connection, SHUT_RDWR);  // A forked child may hold it too.
  close(connection);
}

}  // namespace

StatusService::StatusService(const Roster& roster, StateTable& table, Network* network,
                             std::function<std::string()> waits)
    : roster_(roster),
      table_(table),
      network_(network),
      waits_(std::move(waits)),
      bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (network == nullptr) return;
  network->control.On(Subject::kStatus, [this](const auto& header, const std::string& text) {
    const auto reply = [this, header](const std::string& answers) {
      if (uses_mpi_) network_->control.Reply(header, answers);
    };
    const std::lock_guard<std::mutex> lock(mutex_);
    new_.push_back({Unpack<Question>(text), reply, /*is_for_node=*/true});
  });
}

StatusService::~StatusService() { close(bell_); }

void StatusService::Start(Monitor& monitor, int listener, const std::string& title) {
  title_ = title + '\0';
  listener_ = listener;
  if (network_ != nullptr && table_.processes().size() < roster_.processes.size())
    network_->library.BeforeFinalize(before_finalize_);
  monitor.Add([this] { return Check(); });
}

// With a limit, as a library may hold a lock of its own while it calls this.
void StatusService::UseMpi(bool may) {
  uses_mpi_ = may;
  const std::unique_lock<std::timed_mutex> check_is_over(
      in_mpi_, std::chrono::system_clock::now() + kLongestCheck);
}

void StatusService::Collect(const Question& question, Done done) {
  const std::lock_guard<std::mutex> lock(mutex_);
  new_.push_back({question, std::move(done), /*is_for_node=*/false});
}

void StatusService::Ring() const { eventfd_write(bell_, 1); }

std::vector<Topic> StatusService::QuestionsForPython() const {
  std::vector<Topic> topics;
  for (std::size_t at = 0; at < kTopics.size(); ++at) {
    const auto topic = static_cast<Topic>(at);
    if (table_.IsAsked(topic) && (topic != Topic::kDoing || waits_().empty()))
      topics.push_back(topic);
  }
  return topics;
}

std::string StatusService::AskPython(Topic topic) const {
  const Seconds asked = Now();
  table_.Ask(roster_.process, topic);
  Ring();
  while (listener_ >= 0 && Now() - asked < kLongestTask) {
    if (const auto answer = table_.AnswerSince(roster_.process, topic, asked)) return *answer;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return "";
}

void StatusService::Accept() {
  for (int caller; (caller = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    if (!IsOwnUser(caller)) {
      close(caller);
      continue;
    }
    Collect({Topic::kDoing, kEveryone, kNodeAnswers},
            [this, caller](const std::string& answers) { SendAndClose(caller, title_ + answers); });
  }
}

// True while Python is awaited.
bool StatusService::AnswerOwn() {
  if (!table_.IsAsked(Topic::kDoing)) {
    python_asked_.reset();
  } else if (const std::string waits = waits_(); !waits.empty()) {
    table_.Answer(Topic::kDoing, waits);
  } else if (!python_asked_) {
    python_asked_ = Now();
  } else if (Now() - *python_asked_ > kPythonAnswers) {
    table_.Answer(Topic::kDoing, "is in code that holds Python's GIL");
  }
  if (!QuestionsForPython().empty()) Ring();
  return python_asked_.has_value();
}

void StatusService::Begin(Collection& collection) {
  const Question& question = collection.question;
  collection.began = Now();
  for (int process = 0; process < static_cast<int>(roster_.processes.size()); ++process) {
    if (question.process != kEveryone && question.process != process) continue;
    if (table_.Has(process)) {
      table_.Ask(process, question.topic);
      collection.local.push_back(process);
    } else if (!collection.is_for_node) {
      collection.nodes[roster_.processes[process].node].processes.push_back(process);
    }
  }
}

void StatusService::Note(Collection& collection, int process, const std::string& answer) const {
  collection.answers += Join(roster_.processes[process].rank, ' ', answer, '\0');
}

// True once that node has answered, or has failed to.
bool StatusService::Advance(Collection& collection, Remote& remote) {
  std::optional<std::string> answers;
  for (const std::int64_t number : remote.questions) {
    if (!answers) answers = network_->control.TakeAnswer(number);
  }
  if (!answers && Now() < remote.deadline) return false;
  const std::size_t turn = remote.questions.size();
  if (!answers && uses_mpi_ && turn < std::min(kDelegates, remote.processes.size())) {
    remote.deadline = Now() + collection.question.limit + kThereAndBack;
    remote.questions.push_back(
        network_->control.Ask(remote.processes[turn], Subject::kStatus, Pack(collection.question)));
    return false;
  }
  for (const std::int64_t number : remote.questions) network_->control.Forget(number);
  collection.answers += answers.value_or("");
  for (const int process : remote.processes) {
    if (!answers) Note(collection, process, "");
  }
  return true;
}

bool StatusService::Advance(Collection& collection) {
  const bool is_late = Now() - collection.began > collection.question.limit;
  const auto is_noted = [&](int process) {
    const auto answer = table_.AnswerSince(process, collection.question.topic, collection.began);
    if (answer || is_late) Note(collection, process, answer.value_or(""));
    return answer || is_late;
  };
  std::vector<int>& local = collection.local;
  local.erase(std::remove_if(local.begin(), local.end(), is_noted), local.end());
  for (auto node = collection.nodes.begin(); node != collection.nodes.end();)
    node = Advance(collection, node->second) ? collection.nodes.erase(node) : std::next(node);
  if (!local.empty() || !collection.nodes.empty()) return false;
  collection.done(collection.answers);
  return true;
}

bool StatusService::Check() try {
  Accept();
  const std::lock_guard<std::timed_mutex> in_mpi(in_mpi_);
  const std::vector<int>& on_node = table_.processes();
  const bool is_delegate = roster_.process <= on_node[std::min(kDelegates, on_node.size()) - 1];
  bool is_quiet = true;
  if (uses_mpi_ && (is_delegate || !under_way_.empty())) {
    for (int poll = 0; poll < kPollsInCheck; ++poll) is_quiet = network_->control.Poll();
  }
  if (is_quiet) last_quiet_ = Now();

  std::unique_lock<std::mutex> lock(mutex_);
  std::list<Collection> added = std::exchange(new_, {});
  lock.unlock();
  for (Collection& collection : added) Begin(collection);
  under_way_.splice(under_way_.end(), added);
  const bool hurries = AnswerOwn() || !under_way_.empty();
  under_way_.remove_if([this](Collection& collection) { return Advance(collection); });
  // A message to a stopped rank stays on its way for ever.
  return hurries || (!is_quiet && Now() - last_quiet_ < kLongestDelivery);
} catch (const Error&) {  // The next collective meets the same fault, and reports it.
  uses_mpi_ = false;
  return false;
}

}  // namespace jaxmpi
