#include "xla_overlay/attach/allocator.h"

#include <cstring>
#include <thread>
#include <vector>

#include "xla_overlay/tests/check.h"

namespace jaxmpi::attach {
namespace {

constexpr std::size_t kRanksOnNode = 8;
const std::size_t kLargeBufferBytes = Tuning().large_buffer_bytes;
const std::size_t kMostSpareBytes = Tuning().spare_bytes / kRanksOnNode;

void* New(std::size_t bytes) {
  void* memory = nullptr;
  CHECK(Allocate(&memory, 64, bytes) == 0, bytes);
  return memory;
}

void TestABlockIsReusedOnlyIfItFits() {
  constexpr std::size_t kMiB = 1 << 20;
  void* first = New(48 * kMiB);
  Free(first);
  CHECK(SpareBytes() >= 48 * kMiB, SpareBytes());
  CHECK(New(48 * kMiB) == first && SpareBytes() == 0, "not reused");
  for (const std::size_t other : {40 * kMiB, 56 * kMiB}) {
    Free(first);
    first = New(other);
    CHECK(SpareBytes() == 0, "a block that does not fit was kept");
    std::memset(first, 1, other);
  }
  std::free(first);
}

void TestOnlyLargeBlocksOfOursAreKept() {
  Free(nullptr);
  Free(New(kLargeBufferBytes / 2));
  Free(New(kMostSpareBytes + 1));
  CHECK(SpareBytes() == 0, SpareBytes());
}

void TestSmallBlocksOutlastOtherSizes() {
  void* first = New(kLargeBufferBytes);
  Free(first);
  std::free(New(2 * kLargeBufferBytes));
  CHECK(SpareBytes() >= kLargeBufferBytes && New(kLargeBufferBytes) == first, "it was released");
  std::free(first);
}

void TestSparesAreBounded() {
  std::vector<void*> blocks(5);
  for (void*& block : blocks) block = New(kMostSpareBytes / 3);
  for (void* block : blocks) Free(block);
  CHECK(SpareBytes() > kMostSpareBytes / 2 && SpareBytes() <= kMostSpareBytes, SpareBytes());
}

void TestThreadsNeverShareABlock() {
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([id] {
      for (int round = 0; round < 300; ++round) {
        auto* block = static_cast<volatile int*>(New(kLargeBufferBytes));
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
  TuneAllocator(jaxmpi::Tuning(), kRanksOnNode);
  TestABlockIsReusedOnlyIfItFits();
  TestOnlyLargeBlocksOfOursAreKept();
  TestSmallBlocksOutlastOtherSizes();
  TestSparesAreBounded();
  TestThreadsNeverShareABlock();
}
