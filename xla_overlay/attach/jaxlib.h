// Gives a loaded jaxlib, in memory, what its MPI backend lacks. No file is changed.
#pragma once

#include <string>
#include <vector>

#include "xla_overlay/attach/elf_symbols.h"

namespace jaxmpi::attach {

// For a jaxlib that is unknown in other ways. Throws unless it has the trampoline's two symbols.
void StartTrampolineOf(const std::string& path);

// These wrap its calls of the C library, for memory and for its log. A stripped jaxlib names those
// too.
void WrapImportsOf(const std::string& path);
void WatchLogOf(const std::string& path);

class Jaxlib {
 public:
  // Reads the file, which need not be loaded yet. Throws unless every symbol is as expected.
  explicit Jaxlib(const std::string& path);
  // With the symbols that another process has found in the same file.
  Jaxlib(std::string path, std::vector<Symbol> symbols);

  const std::vector<Symbol>& symbols() const { return symbols_; }

  // Runs the trampoline's start-up, again if need be, so that it reads the environment anew.
  void StartTrampoline() const;

  // Each throws, having touched nothing, unless every slot is as expected.
  void Attach() const;  // Wraps XLA's own collectives.
  void WrapPools() const;

 private:
  std::string path_;
  std::vector<Symbol> symbols_;
};

}  // namespace jaxmpi::attach
