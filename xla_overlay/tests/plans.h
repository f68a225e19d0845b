// A collective on made-up values, and the check of its result.
#pragma once

#include <numeric>
#include <thread>
#include <vector>

#include "xla_overlay/group/member.h"
#include "xla_overlay/tests/check.h"

namespace jaxmpi {

using Values = std::vector<std::uint32_t>;

inline std::uint32_t Value(int member, std::size_t index) {
  return (member + 1) * 2654435761U + index * 97;
}

struct Plan {
  Kind kind;
  std::size_t count;  // Of one block.
  bool in_place;
  std::vector<int> sources;
};

// A permute's sources.
inline std::vector<int> Ring(std::size_t members) {
  std::vector<int> sources(members);
  std::iota(sources.begin(), sources.end(), 1);
  sources.back() = 0;
  return sources;
}

inline Values Expected(const Plan& plan, int me, int members) {
  const bool whole = plan.kind == Kind::kAllGather || plan.kind == Kind::kAllToAll;
  Values want(plan.count * (whole ? members : 1));
  const bool scatters = plan.kind == Kind::kReduceScatter || plan.kind == Kind::kAllToAll;
  if (plan.kind == Kind::kAllReduce) {  // In closed form, as members may be a thousand.
    const std::uint32_t first = Value(members * (members + 1) / 2 - 1, 0);
    for (std::size_t i = 0; i < plan.count; ++i) want[i] = first + members * Value(-1, i);
    return want;
  }
  for (int member = 0; member < members; ++member) {
    if (plan.kind == Kind::kPermute && member != plan.sources[me]) continue;
    for (std::size_t i = 0; i < plan.count; ++i) {
      want[(whole ? member * plan.count : 0) + i] +=
          Value(member, (scatters ? me * plan.count : 0) + i);
    }
  }
  return want;
}

inline void Play(Member& member, const Plan& plan, const Run& run = {}) {
  const int me = member.index();
  const bool scatters = plan.kind == Kind::kReduceScatter || plan.kind == Kind::kAllToAll;
  Values send(plan.count * (scatters ? member.size() : 1));
  for (std::size_t i = 0; i < send.size(); ++i) send[i] = Value(me, i);
  const Values want = Expected(plan, me, member.size());
  Values separate(want.size(), 0xdeadbeef);
  Values& recv = plan.in_place ? send : separate;

  Call call;
  static_cast<Signature&>(call) = {plan.kind, Type::kUint32, Op::kSum, plan.count * 4};
  call.send = reinterpret_cast<const std::byte*>(send.data());
  call.recv = reinterpret_cast<std::byte*>(recv.data());
  std::vector<const std::byte*> sends;
  std::vector<std::byte*> recvs;
  std::vector<std::int64_t> targets;
  for (int other = 0; other < member.size(); ++other) {
    if (plan.sources[other] == me) targets.push_back(other);
    if (plan.kind != Kind::kAllToAll) continue;
    sends.push_back(call.send + other * call.bytes);
    recvs.push_back(call.recv + other * call.bytes);
  }
  call.sends = {static_cast<const void*>(sends.data())};
  call.recvs = {static_cast<const void*>(recvs.data())};
  call.source = plan.sources[me];
  call.targets = targets.data();
  call.target_count = targets.size();
  member.Perform(call, run);
  CHECK(recv == want, Describe(call), " on member ", me, " of ", member.size());
}

template <typename Work>
void OnEach(std::size_t count, const Work& work) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (std::size_t index = 0; index < count; ++index) threads.emplace_back(work, index);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace jaxmpi
