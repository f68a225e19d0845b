// Where in the script a call is made, and how two such places stand to each other.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace jaxmpi {

// The control flow of one Python function. Offsets are those of its bytecode.
struct Function {
  static constexpr int kReturn = -1, kRaise = -2;
  struct Jump {
    int offset, target;
    bool is_conditional, leaves_for_loop;
    int last_of_loop;  // For a jump back: the offset of the last such jump to its target.
  };

  // Without going round a loop.
  bool MayReach(int from, int to) const;
  // By every path that raises nothing. A `for` loop around both is taken to go round once more.
  bool MustReach(int from, int to) const;

  std::uint64_t digest = 0;
  std::vector<Jump> jumps;  // By offset.
};

// It travels as its bytes.
struct Position {
  std::uint64_t function = 0;
  std::uint64_t digest = 0;  // Of the function, the line and the column.
  int offset = 0;
  int is_conditional = 0;  // The function may return without coming here.
};

// The frames of a call, without JAX's own, and the outermost first. None is ever freed.
struct Stack {
  enum class Relation : std::uint8_t {
    kSame,     // Also for a call that one rank has wrapped, or makes in a thread.
    kArms,     // Of one `if`.
    kBefore,   // This rank will come to the other place later.
    kUnknown,  // As for two separate `if`s.
  };
  Relation To(const std::vector<Position>& theirs) const;

  std::uint64_t digest = 0;
  std::vector<Position> positions;
  std::vector<const Function*> functions;
  bool is_in_coroutine = false;
  std::string text;  // "job.py:5, from job.py:12"
};

}  // namespace jaxmpi
