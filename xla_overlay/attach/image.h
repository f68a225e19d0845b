// A library as it lies in this process's memory.
#pragma once

#include <link.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "xla_overlay/attach/elf_symbols.h"

namespace jaxmpi::attach {

struct Patch {
  void** slot;
  void* value;
};

class Image {
 public:
  explicit Image(const std::string& path);

  // Throws unless the symbol lies in code, if it is a function, or else in writable data.
  template <typename Pointer>
  Pointer Locate(const Symbol& symbol) const {
    return reinterpret_cast<Pointer>(AddressOf(symbol));
  }

  // The slot through which it calls another library's function, or null.
  void** ImportOf(std::string_view function) const;

  // Throws, having written nothing, unless all slots can be written.
  void Apply(const std::vector<Patch>& patches) const;

 private:
  std::uintptr_t AddressOf(const Symbol& symbol) const;
  std::uintptr_t Dynamic(Elf64_Sxword tag) const;
  template <typename Entry>
  const Entry* Table(Elf64_Sxword tag) const;
  bool InSegment(unsigned type, unsigned flags, std::uint64_t address, std::uint64_t bytes) const;
  void Protect(const std::vector<Patch>& patches, int protection) const;

  std::uintptr_t base_ = 0;
  const Elf64_Dyn* dynamic_ = nullptr;
  std::vector<Elf64_Phdr> segments_;
};

}  // namespace jaxmpi::attach
