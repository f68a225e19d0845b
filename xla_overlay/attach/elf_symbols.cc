#include "xla_overlay/attach/elf_symbols.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <optional>

#include "xla_overlay/base/error.h"

namespace jaxmpi::attach {
namespace {

std::string_view Slice(std::string_view image, std::uint64_t offset, std::uint64_t bytes) {
  if (offset > image.size() || bytes > image.size() - offset) Throw("it is cut short or damaged");
  return image.substr(offset, bytes);
}

template <typename T>
T ReadAt(std::string_view table, std::uint64_t index) {
  T value;
  std::memcpy(&value, Slice(table, index * sizeof value, sizeof value).data(), sizeof value);
  return value;
}

struct Tables {
  std::string_view symbols, names;
  std::size_t local_count;
};

Tables FindTables(std::string_view image) {
  const auto header = ReadAt<Elf64_Ehdr>(image, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_ident[EI_DATA] != ELFDATA2LSB) {
    Throw("it is no 64-bit little-endian ELF file");
  }
  const auto sections = Slice(image, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const auto section = ReadAt<Elf64_Shdr>(sections, index);
    if (section.sh_type != SHT_SYMTAB) continue;
    const auto names = ReadAt<Elf64_Shdr>(sections, section.sh_link);
    return {Slice(image, section.sh_offset, section.sh_size),
            Slice(image, names.sh_offset, names.sh_size), section.sh_info};
  }
  Throw("it is stripped of its symbol table");
}

// Rules out nearly every name by its first bytes, without looking for its end.
class Prefilter {
 public:
  explicit Prefilter(const std::vector<std::string_view>& patterns) {
    for (const std::string_view pattern : patterns) {
      if (pattern.substr(0, pattern.find('*')).size() < sizeof(std::uint64_t)) accept_all_ = true;
      if (!accept_all_) heads_.push_back(ReadAt<std::uint64_t>(pattern, 0));
    }
  }

  bool MayMatch(std::string_view rest) const {
    if (accept_all_) return true;
    if (rest.size() < sizeof(std::uint64_t)) return false;
    const auto head = ReadAt<std::uint64_t>(rest, 0);
    bool found = false;
    for (const std::uint64_t wanted : heads_) found |= wanted == head;
    return found;
  }

 private:
  bool accept_all_ = false;
  std::vector<std::uint64_t> heads_;
};

template <typename Read>
auto ReadFile(const std::string& path, const Read& read) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status {};
  if (file < 0 || fstat(file, &status) != 0) Throw("it cannot be read: ", std::strerror(errno));
  const auto bytes = static_cast<std::size_t>(status.st_size);
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (data == MAP_FAILED) Throw("it is empty, or cannot be mapped");
  const auto unmap = [bytes](void* mapped) { munmap(mapped, bytes); };
  const std::unique_ptr<void, decltype(unmap)> mapping(data, unmap);
  return read({static_cast<const char*>(data), bytes});
}

}  // namespace

bool Matches(std::string_view pattern, std::string_view name) {
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (name.substr(0, star) != pattern.substr(0, star)) return false;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  while ((star = pattern.find('*')) != std::string_view::npos) {
    const std::size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return name.size() >= pattern.size() && name.substr(name.size() - pattern.size()) == pattern;
}

namespace {

std::vector<Symbol> Scan(std::string_view image, const std::vector<std::string_view>& patterns,
                         bool is_mapped) {
  constexpr std::size_t kSymbolsResident = 1 << 15;
  const Tables tables = FindTables(image);
  const Prefilter prefilter(patterns);
  std::vector<std::optional<Symbol>> found(patterns.size());
  for (std::size_t index = 0; index < tables.symbols.size() / sizeof(Elf64_Sym); ++index) {
    // jaxlib's names are over 100 MiB, which would count as this process's memory.
    if (is_mapped && index % kSymbolsResident == 0)
      madvise(const_cast<char*>(image.data()), image.size(), MADV_DONTNEED);
    const auto entry = ReadAt<Elf64_Sym>(tables.symbols, index);
    const int type = ELF64_ST_TYPE(entry.st_info);
    if (entry.st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_OBJECT)) continue;
    if (entry.st_name >= tables.names.size()) Throw("a symbol's name lies outside its table");
    const std::string_view rest = tables.names.substr(entry.st_name);
    if (!prefilter.MayMatch(rest)) continue;
    const std::string_view name = rest.substr(0, rest.find('\0'));
    for (std::size_t which = 0; which < patterns.size(); ++which) {
      if (!Matches(patterns[which], name)) continue;
      if (found[which] && found[which]->address != entry.st_value) {
        Throw("it has several symbols like ", patterns[which]);
      }
      found[which] = Symbol{entry.st_value, entry.st_size, type == STT_FUNC, std::string(name)};
    }
  }
  std::vector<Symbol> symbols;
  for (std::size_t which = 0; which < patterns.size(); ++which) {
    if (!found[which]) Throw("it has no symbol like ", patterns[which]);
    symbols.push_back(*found[which]);
  }
  return symbols;
}

}  // namespace

std::vector<Symbol> FindSymbols(std::string_view image,
                                const std::vector<std::string_view>& patterns) {
  return Scan(image, patterns, /*is_mapped=*/false);
}

std::vector<Symbol> FindSymbolsInFile(const std::string& path,
                                      const std::vector<std::string_view>& patterns) {
  return ReadFile(
      path, [&](std::string_view image) { return Scan(image, patterns, /*is_mapped=*/true); });
}

bool HasLocalSymbols(const std::string& path) {
  // jaxlib has 700,000. `strip -x` leaves one for each source file.
  constexpr std::size_t kLeftByStrip = 100'000;
  try {
    return ReadFile(path, FindTables).local_count > kLeftByStrip;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace jaxmpi::attach
