#include "xla_overlay/jaxlib/allocator.h"

#include <cstring>
#include <thread>
#include <vector>

#include "xla_overlay/group/tuning.h"
#include "xla_overlay/tests/check.h"

namespace jaxmpi::attach {
namespace {

void* New(std::size_t bytes) {
  void* memory = nullptr;
  CHECK(Allocate(&memory, 64, bytes) == 0, bytes);
  return memory;
}

void TestABlockIsReusedOnlyIfItFits() {
  void* first = New(2 * tuning::kLargeBufferBytes);
  Free(first);
  CHECK(SpareBytes() >= 2 * tuning::kLargeBufferBytes, SpareBytes());
  CHECK(New(2 * tuning::kLargeBufferBytes) == first && SpareBytes() == 0, "not reused");
  for (const std::size_t other : {tuning::kLargeBufferBytes, 3 * tuning::kLargeBufferBytes}) {
    Free(first);
    first = New(other);
    CHECK(SpareBytes() == 0, "a block that does not fit was kept");
    std::memset(first, 1, other);
  }
  std::free(first);
}

void TestOnlyLargeBlocksOfOursAreKept() {
  Free(nullptr);
  Free(New(tuning::kLargeBufferBytes / 2));
  Free(New(tuning::kMostSpareBytes + 1));
  CHECK(SpareBytes() == 0, SpareBytes());
}

void TestSparesAreBounded() {
  std::vector<void*> blocks(5);
  for (void*& block : blocks) block = New(tuning::kMostSpareBytes / 3);
  for (void* block : blocks) Free(block);
  CHECK(SpareBytes() > tuning::kMostSpareBytes / 2 && SpareBytes() <= tuning::kMostSpareBytes,
        SpareBytes());
}

void TestThreadsNeverShareABlock() {
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([id] {
      for (int round = 0; round < 300; ++round) {
        auto* block = static_cast<volatile int*>(New(tuning::kLargeBufferBytes));
        *block = id;
        std::this_thread::yield();
        CHECK(*block == id, "another thread has this block");
        Free(const_cast<int*>(block));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace jaxmpi::attach

int main() {
  using namespace jaxmpi::attach;
  TestABlockIsReusedOnlyIfItFits();
  TestOnlyLargeBlocksOfOursAreKept();
  TestSparesAreBounded();
  TestThreadsNeverShareABlock();
}
