#include "xla_overlay/kernels/copy.h"

#include <sys/uio.h>

#include <algorithm>
#include <cstring>

#include "xla_overlay/kernels/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace jaxmpi {

void Copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

#if defined(__x86_64__)
namespace {

template <bool streaming>
__attribute__((target("avx"))) void CopyLine(const Move& move, std::size_t at) {
  for (std::size_t half = at; half < at + kCacheLine; half += sizeof(__m256i)) {
    const __m256i value = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(move.from + half));
    auto* target = reinterpret_cast<__m256i*>(move.to + half);
    streaming ? _mm256_stream_si256(target, value) : _mm256_storeu_si256(target, value);
  }
}

void CopyPart(const Move& move, std::size_t start, std::size_t end) {
  if (start < end) Copy(move.to + start, move.from + start, end - start);
}

__attribute__((target("avx"))) void Stream(const Move out, const Move in) {
  const auto misalignment = -reinterpret_cast<std::uintptr_t>(out.to) % kCacheLine;
  std::size_t out_at = std::min(out.bytes, misalignment);
  std::size_t in_at = 0;
  CopyPart(out, 0, out_at);
  for (; out_at + kCacheLine <= out.bytes; out_at += kCacheLine) {
    CopyLine<true>(out, out_at);
    if (in_at + kCacheLine > in.bytes) continue;
    CopyLine<false>(in, in_at);
    in_at += kCacheLine;
  }
  _mm_sfence();
  CopyPart(out, out_at, out.bytes);
  CopyPart(in, in_at, in.bytes);
}

}  // namespace
#endif

void CopyStreaming(std::byte* to, const std::byte* from, std::size_t bytes) {
  CopyOutAndIn(CopyStreaming, {to, from, bytes}, {});
}

void CopyOutAndIn([[maybe_unused]] Copier output, Move out, Move in) {
#if defined(__x86_64__)  // Arm cores notice a stream of stores by themselves.
  if (output == CopyStreaming && &BestKernels() != &SupportedKernels().back())
    return Stream(out, in);
#endif
  Copy(out.to, out.from, out.bytes);
  Copy(in.to, in.from, in.bytes);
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
