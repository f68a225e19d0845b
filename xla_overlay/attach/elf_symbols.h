// Reads the symbol table of a 64-bit ELF file, trusting none of its offsets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace jaxmpi::attach {

struct Symbol {
  std::uint64_t address = 0;  // Relative to where the file is loaded.
  std::uint64_t size = 0;
  bool is_function = false;
  std::string name;
};

// Whether `name` is `pattern`, in which `*` stands for any characters.
bool Matches(std::string_view pattern, std::string_view name);

// The defined function or object that each pattern matches. Throws if the image is malformed, or
// unless each pattern matches at exactly one address.
std::vector<Symbol> FindSymbols(std::string_view image,
                                const std::vector<std::string_view>& patterns);
std::vector<Symbol> FindSymbolsInFile(const std::string& path,
                                      const std::vector<std::string_view>& patterns);

// Whether a jaxlib keeps the symbols that it does not export. This reads only the file's headers.
bool HasLocalSymbols(const std::string& path);

}  // namespace jaxmpi::attach
