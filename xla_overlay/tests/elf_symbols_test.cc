// Fuzzes the reader of symbol tables with seeded mutations of a small image. Under ASan any read
// outside the image ends the test.
#include "xla_overlay/attach/elf_symbols.h"

#include <elf.h>

#include <cstddef>
#include <cstring>
#include <random>

#include "xla_overlay/tests/check.h"

namespace jaxmpi::attach {
namespace {

constexpr char kNames[] = "\0some_function\0an_object_v2_flag";

struct Image {
  Elf64_Ehdr header;
  Elf64_Shdr sections[3];
  Elf64_Sym symbols[3];
  char names[sizeof kNames];
};

std::vector<char> ValidImage() {
  Image image{};
  std::memcpy(image.header.e_ident, ELFMAG, SELFMAG);
  image.header.e_ident[EI_CLASS] = ELFCLASS64;
  image.header.e_ident[EI_DATA] = ELFDATA2LSB;
  image.header.e_shoff = offsetof(Image, sections);
  image.header.e_shnum = 3;
  image.sections[1] = {0, SHT_SYMTAB, 0, 0, offsetof(Image, symbols), sizeof image.symbols,
                       2, 0,          0, 0};
  image.sections[2] = {0, SHT_STRTAB, 0, 0, offsetof(Image, names), sizeof kNames, 0, 0, 0, 0};
  image.symbols[1] = {1, STT_FUNC, 0, 1, 0x1000, 32};
  image.symbols[2] = {15, STT_OBJECT, 0, 1, 0x2000, 1};
  std::memcpy(image.names, kNames, sizeof kNames);
  const auto* bytes = reinterpret_cast<const char*>(&image);
  return {bytes, bytes + offsetof(Image, names) + sizeof kNames};
}

std::vector<Symbol> Find(const std::vector<char>& image,
                         const std::vector<std::string_view>& names) {
  return FindSymbols({image.data(), image.size()}, names);
}

void TestValidImage() {
  const auto found = Find(ValidImage(), {"an_object*_flag", "some_function"});
  CHECK(found[0].address == 0x2000 && found[0].size == 1 && !found[0].is_function, "object");
  CHECK(found[1].address == 0x1000 && found[1].is_function, "function");
  CHECK(ErrorOf([] { Find(ValidImage(), {"some_func"}); }).find("no symbol") == 7, "a prefix");
  CHECK(ErrorOf([] { Find(ValidImage(), {"*o*"}); }).find("several") == 7, "ambiguous");
  CHECK(Matches("a*b*c", "abbc") && !Matches("ab*bc", "abc") && !Matches("a*b", "abx"), "stars");
}

void Fuzz() {
  constexpr std::uint64_t kEdges[] = {0, 1, 0xffff, 0xffffffff, 1ULL << 63, ~0ULL, ~0ULL - 23};
  constexpr int kRounds = 200'000;
  std::mt19937_64 random(1);
  int refused = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<char> image = ValidImage();
    for (auto changes = 1 + random() % 4; changes > 0; --changes) {
      const std::uint64_t value = random() % 2 == 0 ? kEdges[random() % 7] : random() % 400;
      const std::size_t width = std::size_t{1} << (random() % 4);
      std::memcpy(&image[random() % (image.size() / width) * width], &value, width);
    }
    const auto kept =
        static_cast<std::ptrdiff_t>(round % 4 == 0 ? random() % image.size() : image.size());
    const std::vector<char> exact(image.begin(), image.begin() + kept);
    refused += static_cast<int>(!ErrorOf([&] {
                                   Find(exact, {"some_function", "an_object*"});
                                 }).empty());
  }
  CHECK(refused > kRounds / 10 && refused < kRounds * 9 / 10, refused, " is lopsided");
}

}  // namespace
}  // namespace jaxmpi::attach

int main() {
  jaxmpi::attach::TestValidImage();
  jaxmpi::attach::Fuzz();
}
