// The status service of three "processes" that are this one, with threads in Python's place.
#include <unistd.h>

#include <future>
#include <thread>

#include "xla_overlay/monitor/job.h"
#include "xla_overlay/tests/check.h"

namespace jaxmpi {
namespace {

using namespace std::string_literals;

Settings SettingsOf(int process, int arena_file) {
  Settings settings;
  for (const int rank : {10, 11, 12}) settings.roster.processes.push_back({rank, 0, getpid()});
  settings.roster.process = process;
  settings.arena_file = arena_file;
  return settings;
}

std::string Collect(Job& job, Topic topic, int process, Seconds limit) {
  const auto answers = std::make_shared<std::promise<std::string>>();
  job.status().Collect({topic, process, limit},
                       [answers](const auto& text) { answers->set_value(text); });
  return answers->get_future().get();
}

// The first has a Python that answers, the second one that does not, and the third is stopped.
void TestEachRankAnswersAsFarAsItCan() {
  const int file = Arena::CreateFile();
  Job awake(SettingsOf(0, file)), busy(SettingsOf(1, file)), stopped(SettingsOf(2, file));
  Monitor first, second;
  awake.status().Start(first, -1, "");
  busy.status().Start(second, -1, "");
  std::atomic<bool> is_over{false};
  std::thread python([&] {
    for (std::size_t bytes = 1; !is_over; std::this_thread::sleep_for(Seconds(1e-3))) {
      for (const Topic topic : awake.status().QuestionsForPython())
        awake.status().Answer(topic,
                              topic == Topic::kDoing ? "is at f" : std::string(bytes *= 30, 'p'));
    }
  });
  const std::string doings = Collect(busy, Topic::kDoing, StatusService::kEveryone, Seconds(3));
  for (const char* each : {"10 is at f", "11 is in code that holds Python's GIL", "12 "})
    CHECK(doings.find(each + "\0"s) != std::string::npos, doings);
  for (const std::size_t bytes : {30, 900, 27'000, 810'000}) {
    const std::string profile = Collect(busy, Topic::kProfile, 0, Seconds(30));
    CHECK(profile == "10 " + std::string(bytes, 'p') + '\0', profile.size());
  }
  is_over = true;
  python.join();
}

}  // namespace
}  // namespace jaxmpi

int main() { jaxmpi::TestEachRankAnswersAsFarAsItCan(); }
