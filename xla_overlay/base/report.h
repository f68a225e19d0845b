#pragma once

#include <set>
#include <string>

namespace jaxmpi {

// "rank 1", or "ranks 1, 4".
std::string ListRanks(const std::set<int>& ranks);

// One line on stderr, in one write, so that the lines of several ranks do not mix.
void PrintLine(const std::string& text);

}  // namespace jaxmpi
