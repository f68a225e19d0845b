#include "xla_overlay/collectives/copy.h"

#include <sys/uio.h>

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace jaxmpi {

void Copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

#if defined(__x86_64__)
namespace {

__attribute__((target("avx"))) void StreamLines(std::byte* to, const std::byte* from,
                                                std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine) {
    const auto* source = reinterpret_cast<const __m256i*>(from + at);
    auto* target = reinterpret_cast<__m256i*>(to + at);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    _mm256_stream_si256(target, low);
    _mm256_stream_si256(target + 1, high);
  }
  _mm_sfence();
}

}  // namespace
#endif

void CopyStreaming(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx")) {
    const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kCacheLine);
    const std::size_t end = head + RoundDown(bytes - head, kCacheLine);
    Copy(to, from, head);
    StreamLines(to + head, from + head, end - head);
    Copy(to + end, from + end, bytes - end);
    return;
  }
#endif
  Copy(to, from, bytes);  // Arm cores notice a stream of stores by themselves.
}

bool CopyFromProcess(std::byte* to, int pid, std::uintptr_t from, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes;) {  // One call moves at most 2 GiB.
    const iovec local{to + at, bytes - at};
    const iovec remote{reinterpret_cast<void*>(from + at), bytes - at};
    const ssize_t moved = process_vm_readv(pid, &local, 1, &remote, 1, 0);
    if (moved <= 0) return false;
    at += static_cast<std::size_t>(moved);
  }
  return true;
}

}  // namespace jaxmpi
