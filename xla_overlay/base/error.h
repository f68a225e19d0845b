#pragma once

#include <sstream>
#include <stdexcept>

namespace jaxmpi {

// Every failure of the native code. The text names the cause and, if there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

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
