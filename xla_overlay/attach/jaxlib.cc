#include "xla_overlay/attach/jaxlib.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "xla_overlay/attach/wrappers.h"
#include "xla_overlay/mpi/error.h"

namespace jaxmpi::attach {
namespace {

// A library as it lies in this process's memory.
class Image {
 public:
  explicit Image(const std::string& path) {
    void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    link_map* map = nullptr;
    if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
      Throw("it is not loaded");
    }
    base_ = map->l_addr;
    dl_iterate_phdr(
        [](dl_phdr_info* info, std::size_t, void* data) {
          auto& image = *static_cast<Image*>(data);
          if (info->dlpi_addr != image.base_) return 0;
          image.segments_.assign(info->dlpi_phdr, info->dlpi_phdr + info->dlpi_phnum);
          return 1;
        },
        this);
  }

  // Throws unless the symbol lies in code, if it is a function, or else in writable data.
  template <typename Pointer>
  Pointer Locate(const Symbol& symbol) const {
    if (!InSegment(PT_LOAD, symbol.is_function ? PF_X : PF_W, symbol.address, symbol.size)) {
      Throw("its symbol table does not fit the loaded library");
    }
    return reinterpret_cast<Pointer>(base_ + symbol.address);
  }

  // The loader protects the whole pages of this segment once it has filled them in.
  bool IsReadOnly(std::uintptr_t page, std::size_t page_bytes) const {
    return InSegment(PT_GNU_RELRO, 0, page + page_bytes - 1 - base_, 1);
  }

 private:
  bool InSegment(unsigned type, unsigned flags, std::uint64_t address, std::uint64_t bytes) const {
    return std::any_of(segments_.begin(), segments_.end(), [&](const Elf64_Phdr& segment) {
      return segment.p_type == type && (segment.p_flags & flags) == flags &&
             address >= segment.p_vaddr && bytes <= segment.p_memsz &&
             address - segment.p_vaddr <= segment.p_memsz - bytes;
    });
  }

  std::uintptr_t base_ = 0;
  std::vector<Elf64_Phdr> segments_;
};

// Slots move between releases, so one is found by what it holds.
void** FindSlot(const Image& image, const Symbol& table, const Symbol& method, void* wrapper) {
  void** const first = image.Locate<void**>(table);
  void** const last = first + table.size / sizeof(void*);
  const auto holds_method = [&, address = image.Locate<void*>(method)](void* entry) {
    return entry == address || entry == wrapper;
  };
  if (std::count_if(first, last, holds_method) != 1) Throw("a virtual table lacks an MPI method");
  return std::find_if(first, last, holds_method);
}

void Protect(const Image& image, const std::vector<void**>& slots, int protection) {
  const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  for (void** const slot : slots) {
    const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(slot) / page_bytes * page_bytes;
    if (image.IsReadOnly(page, page_bytes) &&
        mprotect(reinterpret_cast<void*>(page), page_bytes, protection) != 0) {
      Throw("its virtual tables cannot be written: ", std::strerror(errno));
    }
  }
}

}  // namespace

Jaxlib::Jaxlib(std::string path)
    : path_(std::move(path)),
      symbols_(FindSymbolsInFile(path_, {std::begin(xla::kPatterns), std::end(xla::kPatterns)})) {
  for (int index = 0; index < xla::kSymbolCount; ++index) {
    const Symbol& symbol = symbols_[index];
    const bool is_table = index == xla::kCollectivesTable || index == xla::kCommunicatorTable;
    const bool is_flag = index == xla::kTrampolineStarted;
    if (symbol.is_function == (is_table || is_flag) || (is_flag && symbol.size != 1) ||
        (is_table && symbol.address % sizeof(void*) != 0)) {
      Throw(xla::kPatterns[index], " is not what it used to be");
    }
  }
}

void Jaxlib::StartTrampoline() const {
  const Image image(path_);
  const auto start = image.Locate<void (*)()>(symbols_[xla::kTrampolineInit]);
  *image.Locate<bool*>(symbols_[xla::kTrampolineStarted]) = false;
  start();
}

void Jaxlib::Attach() const {
  const Image image(path_);
  std::vector<void**> slots;
  std::vector<void*> wrappers;
  for (int index = xla::kCreateCommunicators; index < xla::kSymbolCount; ++index) {
    const int table =
        index == xla::kCreateCommunicators ? xla::kCollectivesTable : xla::kCommunicatorTable;
    wrappers.push_back(WrapperFor(static_cast<xla::SymbolIndex>(index)));
    slots.push_back(FindSlot(image, symbols_[table], symbols_[index], wrappers.back()));
  }
  SetOriginals({image.Locate<xla::CliqueDevices>(symbols_[xla::kCliqueDevices]),
                image.Locate<xla::CreateCommunicators>(symbols_[xla::kCreateCommunicators]),
                image.Locate<xla::AllReduce>(symbols_[xla::kAllReduce])});
  Protect(image, slots, PROT_READ | PROT_WRITE);
  for (std::size_t index = 0; index < slots.size(); ++index) *slots[index] = wrappers[index];
  Protect(image, slots, PROT_READ);
}

}  // namespace jaxmpi::attach
