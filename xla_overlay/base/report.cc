#include "xla_overlay/base/report.h"

#include <unistd.h>

#include "xla_overlay/base/error.h"

namespace jaxmpi {

constexpr std::size_t kRanksListed = 16;

std::string ListRanks(const std::set<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  std::size_t listed = 0;
  for (const int rank : ranks) {
    if (listed == kRanksListed) return Join(text, " and ", ranks.size() - listed, " more");
    text += Join(listed++ == 0 ? "" : ", ", rank);
  }
  return text;
}

void PrintLine(const std::string& text) {
  const std::string line = text + '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace jaxmpi
