// The ways to move bytes on one node.
#pragma once

#include <cstddef>
#include <cstdint>

#include "xla_overlay/base/sizes.h"

namespace jaxmpi {

using Copier = void (*)(std::byte* to, const std::byte* from, std::size_t bytes);

void Copy(std::byte* to, const std::byte* from, std::size_t bytes);

// Writes past the caches, for a result that would not stay in them anyway.
void CopyStreaming(std::byte* to, const std::byte* from, std::size_t bytes);

struct Move {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::size_t bytes = 0;
};

// Does `out` with `output`, and `in` with Copy. Streaming does them in one loop, where reading
// from memory for the one overlaps with writing to it for the other.
void CopyOutAndIn(Copier output, Move out, Move in);

// Reads another process's memory in one copy. False, with `errno` set, if the kernel forbids it.
bool CopyFromProcess(std::byte* to, int pid, std::uintptr_t from, std::size_t bytes);

}  // namespace jaxmpi
