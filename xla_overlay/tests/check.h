// All that these tests need of a framework, so that they build with nothing fetched.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "xla_overlay/base/error.h"

#define CHECK(condition, ...)                                                 \
  do {                                                                        \
    if (!(condition)) {                                                       \
      std::fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #condition, \
                   jaxmpi::Join(__VA_ARGS__).c_str());                        \
      std::_Exit(1);                                                          \
    }                                                                         \
  } while (false)

// The text of the Error that `work` throws; empty if it throws none.
template <typename Work>
std::string ErrorOf(const Work& work) {
  try {
    work();
  } catch (const jaxmpi::Error& error) {
    return error.what();
  }
  return "";
}

inline std::uintptr_t InThisProgram(const char* function) {
  return reinterpret_cast<std::uintptr_t>(dlsym(RTLD_DEFAULT, function));
}
