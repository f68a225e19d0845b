// The functions of the libraries that python/jaxmpi/_runtime/scalapack has loaded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace jaxmpi::linalg {

// The first row and column of a matrix, in Fortran.
inline constexpr int kFirst = 1;
// Fortran takes each string's length after all arguments.
inline constexpr std::size_t kOneLetter = 1;

class Functions {
 public:
  // By their C names.
  explicit Functions(std::map<std::string, std::uintptr_t> addresses)
      : addresses_(std::move(addresses)) {}

  bool Has(const std::string& name) const { return addresses_.count(name) != 0; }

  template <typename Result = void, typename... Arguments>
  Result Call(const std::string& name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(addresses_.at(name))(arguments...);
  }

 private:
  std::map<std::string, std::uintptr_t> addresses_;
};

}  // namespace jaxmpi::linalg
