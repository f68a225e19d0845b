#include "xla_overlay/monitor/proc.h"

#include <sys/wait.h>

#include <cerrno>
#include <fstream>
#include <iterator>
#include <sstream>

#include "xla_overlay/base/error.h"

namespace jaxmpi {

// Counted from the field after the name, which may hold any character.
constexpr std::size_t kFlags = 6, kExitCode = 49;
constexpr unsigned long kIsExiting = 4;

ProcessState StateOf(int pid) {
  errno = 0;
  std::string text;
  std::getline(std::ifstream(Join("/proc/", pid, "/stat")), text, '\0');
  if (text.empty()) return {errno == ENOENT || errno == ESRCH ? 'X' : '?'};
  std::istringstream rest(text.substr(text.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  const bool is_exiting =
      fields.size() > kExitCode && (std::stoul(fields[kFlags]) & kIsExiting) != 0;
  const int status = is_exiting ? std::stoi(fields[kExitCode]) : 0;
  return {fields[0][0], is_exiting, WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

std::vector<std::string> MappedFiles(const std::string& prefix) {
  std::vector<std::string> paths;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (const std::size_t at = line.find('/');
        at != std::string::npos && line.compare(at, prefix.size(), prefix) == 0)
      paths.push_back(line.substr(at));
  }
  return paths;
}

}  // namespace jaxmpi
