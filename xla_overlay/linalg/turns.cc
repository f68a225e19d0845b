#include "xla_overlay/linalg/turns.h"

#include <chrono>
#include <random>
#include <thread>

namespace jaxmpi::linalg {
namespace {

constexpr int kLongestPauseMicroseconds = 2000;

std::mutex turn;

bool OnAll(Member& member, const Run& run, std::uint32_t place, bool is_so) {
  std::int32_t answer = is_so ? 1 : 0;
  Call call{{Kind::kAllReduce, Type::kInt32, Op::kMin, sizeof answer, 0, place}};
  call.send = call.recv = reinterpret_cast<std::byte*>(&answer);
  member.Perform(call, run);
  return answer != 0;
}

}  // namespace

// Two runs may get the turn on different processes. Then both give it up, and try again.
std::unique_lock<std::mutex> TakeTurn(Member& member, const Run& run, std::uint32_t place) {
  for (;;) {
    OnAll(member, run, place, true);  // So that nobody holds a turn while it waits for long.
    if (std::unique_lock lock(turn, std::try_to_lock); OnAll(member, run, place, lock.owns_lock()))
      return lock;
    const auto pause = std::random_device()() % kLongestPauseMicroseconds;
    std::this_thread::sleep_for(std::chrono::microseconds(pause));
  }
}

}  // namespace jaxmpi::linalg
