#include "xla_overlay/attach/allocator.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <unordered_set>

#include "xla_overlay/base/error.h"

namespace jaxmpi::attach {
namespace {

constexpr std::size_t kAlignment = 64;  // That of XLA's buffers.
// Or programs that take turns would release each other's. glibc keeps blocks up to this size too.
constexpr std::size_t kAlwaysKept = 32 << 20;

std::size_t large_buffer_bytes = SIZE_MAX;
std::size_t most_spare_bytes = 0;
bool huge_pages = false;

class Spares {
 public:
  // A block that fits, or null. Then as many bytes are released, so that keeping blocks does not
  // raise XLA's peak.
  void* Take(std::size_t bytes) {
    const auto fits = [&](const Block& block) {
      return block.bytes >= bytes && block.bytes - bytes <= bytes / 16;
    };
    const auto newest = std::find_if(blocks_.rbegin(), blocks_.rend(), fits);
    if (newest == blocks_.rend()) {
      ShrinkTo(std::max(kAlwaysKept, bytes_ - std::min(bytes_, bytes)));
      return nullptr;
    }
    const Block block = *newest;
    blocks_.erase(std::next(newest).base());
    bytes_ -= block.bytes;
    return block.memory;
  }

  void Lend(void* memory) { lent_.insert(memory); }

  bool Keep(void* memory, std::size_t bytes) {
    if (lent_.erase(memory) == 0 || bytes > most_spare_bytes) return false;
    ShrinkTo(most_spare_bytes - bytes);
    blocks_.push_back({memory, bytes});
    bytes_ += bytes;
    return true;
  }

  std::size_t bytes() const { return bytes_; }

 private:
  struct Block {
    void* memory;
    std::size_t bytes;
  };

  void ShrinkTo(std::size_t bytes) {
    for (; bytes_ > bytes; blocks_.pop_front()) {
      bytes_ -= blocks_.front().bytes;
      std::free(blocks_.front().memory);
    }
  }

  std::unordered_set<void*> lent_;  // The compiler's large blocks are not worth keeping.
  std::deque<Block> blocks_;        // The oldest first.
  std::size_t bytes_ = 0;
};

// Never waited for, as a forked child may find it locked for ever.
std::mutex mutex;

// XLA's threads outlive static objects.
Spares& TheSpares() {
  static auto* const spares = new Spares;
  return *spares;
}

int AllocateAfresh(void** memory, std::size_t alignment, std::size_t bytes) {
  const int error = posix_memalign(memory, alignment, bytes);
  if (error == ENOMEM) unmet_allocation = bytes;
  return error;
}

}  // namespace

// Equal shares, as the ranks wait for the slowest: first come, first served would help nobody.
void TuneAllocator(const Tuning& tuning, std::size_t ranks_on_node) {
  large_buffer_bytes = tuning.large_buffer_bytes;
  most_spare_bytes = tuning.spare_bytes / ranks_on_node;
  huge_pages = tuning.huge_pages;
}

int Allocate(void** memory, std::size_t alignment, std::size_t bytes) {
  if (bytes < large_buffer_bytes) return AllocateAfresh(memory, alignment, bytes);
  const std::unique_lock<std::mutex> lock(mutex, std::try_to_lock);
  const bool reuses = lock && alignment == kAlignment;
  void* block = reuses ? TheSpares().Take(bytes) : nullptr;
  if (block == nullptr) {
    if (const int error = AllocateAfresh(&block, alignment, bytes); error != 0) return error;
    const std::size_t head = reinterpret_cast<std::uintptr_t>(block) % sysconf(_SC_PAGESIZE);
    if (huge_pages) madvise(static_cast<std::byte*>(block) - head, head + bytes, MADV_HUGEPAGE);
  }
  if (reuses) TheSpares().Lend(block);
  *memory = block;
  return 0;
}

void Free(void* memory) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(memory) % kAlignment == 0;
  if (const std::size_t bytes = aligned ? malloc_usable_size(memory) : 0;
      bytes >= large_buffer_bytes) {
    const std::unique_lock<std::mutex> lock(mutex, std::try_to_lock);
    if (lock && TheSpares().Keep(memory, bytes)) return;
  }
  std::free(memory);
}

std::size_t SpareBytes() {
  const std::lock_guard<std::mutex> lock(mutex);
  return TheSpares().bytes();
}

}  // namespace jaxmpi::attach
