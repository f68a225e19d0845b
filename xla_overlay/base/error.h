#pragma once

#include <atomic>
#include <cstddef>
#include <sstream>
#include <stdexcept>

namespace jaxmpi {

// Every failure of the native code. The text names the cause and, if there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Ranks wait for each other, or for one that has left.
class Deadlock : public Error {
 public:
  using Error::Error;
};

// The size of a buffer that XLA could not get, if no collective has finished since. XLA then skips
// the computation, and tells the script only when it reads the result.
inline std::atomic<std::size_t> unmet_allocation{0};

template <typename... Parts>
std::string Join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void Throw(const Parts&... parts) {
  throw Error(Join(parts...));
}

}  // namespace jaxmpi
