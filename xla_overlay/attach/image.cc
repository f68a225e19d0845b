#include "xla_overlay/attach/image.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "xla_overlay/base/error.h"

namespace jaxmpi::attach {

Image::Image(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  link_map* map = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    Throw("it is not loaded");
  }
  base_ = map->l_addr;
  dynamic_ = map->l_ld;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* data) {
        auto& image = *static_cast<Image*>(data);
        if (info->dlpi_addr != image.base_) return 0;
        image.segments_.assign(info->dlpi_phdr, info->dlpi_phdr + info->dlpi_phnum);
        return 1;
      },
      this);
}

std::uintptr_t Image::AddressOf(const Symbol& symbol) const {
  if (!InSegment(PT_LOAD, symbol.is_function ? PF_X : PF_W, symbol.address, symbol.size)) {
    Throw("its symbol table does not fit the loaded library");
  }
  return base_ + symbol.address;
}

std::uintptr_t Image::Dynamic(Elf64_Sxword tag) const {
  const Elf64_Dyn* entry = dynamic_;
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// Some loaders add the base to these addresses, and some do not.
template <typename Entry>
const Entry* Image::Table(Elf64_Sxword tag) const {
  const std::uintptr_t address = Dynamic(tag);
  return reinterpret_cast<const Entry*>(address < base_ ? base_ + address : address);
}

// The loader has used these tables already, so they can be trusted.
void** Image::ImportOf(std::string_view function) const {
  if (Dynamic(DT_PLTREL) == DT_REL) return nullptr;  // With -fno-plt it has no such entry.
  const auto* symbols = Table<Elf64_Sym>(DT_SYMTAB);
  const auto* names = Table<char>(DT_STRTAB);
  // A function whose address is taken too is in the second table, as `free` is up to jaxlib 0.7.0.
  for (const auto& [table, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const auto* first = Table<Elf64_Rela>(table);
    const auto* last = first + Dynamic(bytes) / sizeof(Elf64_Rela);
    const auto* found = std::find_if(first, last, [&, table = table](const Elf64_Rela& relocation) {
      const auto type = ELF64_R_TYPE(relocation.r_info);
      return (table == DT_JMPREL || type == R_X86_64_GLOB_DAT || type == R_AARCH64_GLOB_DAT) &&
             names + symbols[ELF64_R_SYM(relocation.r_info)].st_name == function;
    });
    if (found != last) return reinterpret_cast<void**>(base_ + found->r_offset);
  }
  return nullptr;
}

bool Image::InSegment(unsigned type, unsigned flags, std::uint64_t address,
                      std::uint64_t bytes) const {
  return std::any_of(segments_.begin(), segments_.end(), [&](const Elf64_Phdr& segment) {
    return segment.p_type == type && (segment.p_flags & flags) == flags &&
           address >= segment.p_vaddr && bytes <= segment.p_memsz &&
           address - segment.p_vaddr <= segment.p_memsz - bytes;
  });
}

void Image::Protect(const std::vector<Patch>& patches, int protection) const {
  const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  for (const Patch& patch : patches) {
    const auto page = reinterpret_cast<std::uintptr_t>(patch.slot) / page_bytes * page_bytes;
    // The loader protects the whole pages of this segment once it has filled them in.
    const bool read_only = InSegment(PT_GNU_RELRO, 0, page + page_bytes - 1 - base_, 1);
    if (read_only && mprotect(reinterpret_cast<void*>(page), page_bytes, protection) != 0) {
      Throw("its tables cannot be written: ", std::strerror(errno));
    }
  }
}

void Image::Apply(const std::vector<Patch>& patches) const {
  Protect(patches, PROT_READ | PROT_WRITE);
  for (const Patch& patch : patches) *patch.slot = patch.value;
  Protect(patches, PROT_READ);
}

}  // namespace jaxmpi::attach
