// What /proc says of the processes of this node.
#pragma once

#include <string>
#include <vector>

namespace jaxmpi {

struct ProcessState {
  char letter = '?';  // As ps shows it. 'X' if it is gone.
  bool is_exiting = false;
  int killed_by = 0;  // A signal, from the moment when it begins to die of that.
};

ProcessState StateOf(int pid);

// The files that this process has mapped, of those whose paths begin so.
std::vector<std::string> MappedFiles(const std::string& prefix);

}  // namespace jaxmpi
