// Small collectives by which the members of a group ask each other about their runs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

#include "xla_overlay/base/wait.h"

namespace jaxmpi {

struct Poll {
  // Each value becomes the largest that any member has in its place.
  template <typename Word>
  void Max(Word* values, std::size_t count) const {
    static_assert(std::is_unsigned_v<Word>);
    constexpr Type kType = sizeof(Word) == 1   ? Type::kUint8
                           : sizeof(Word) == 4 ? Type::kUint32
                                               : Type::kUint64;
    auto* const bytes = reinterpret_cast<std::byte*>(values);
    perform({{Kind::kAllReduce, kType, Op::kMax, count * sizeof(Word)}, bytes, bytes});
  }

  // Which words are the same on all members: those whose maximum is their minimum.
  std::vector<bool> AreSame(const std::vector<std::uint64_t>& own) const {
    std::vector<std::uint64_t> most = own;
    for (const std::uint64_t word : own) most.push_back(~word);
    Max(most.data(), most.size());
    std::vector<bool> same(own.size());
    for (std::size_t i = 0; i < own.size(); ++i) same[i] = most[i] == ~most[own.size() + i];
    return same;
  }

  // All members pass as many values.
  template <typename Plain>
  void Broadcast(Plain* values, std::size_t count, int root) const {
    static_assert(std::is_trivially_copyable_v<Plain>);
    auto* const bytes = reinterpret_cast<std::uint8_t*>(values);
    if (activity.layout.me != root) std::fill_n(bytes, count * sizeof(Plain), 0);
    if (count != 0) Max(bytes, count * sizeof(Plain));
  }

  const Activity& activity;
  std::function<void(const Call&)> perform;
};

}  // namespace jaxmpi
