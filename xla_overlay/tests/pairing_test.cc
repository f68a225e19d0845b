// The parts of pairing that need no other rank.
#include <map>
#include <random>

#include "xla_overlay/pairing/address_map.h"
#include "xla_overlay/pairing/catalogue.h"
#include "xla_overlay/pairing/history.h"
#include "xla_overlay/tests/check.h"

namespace jaxmpi {
namespace {

void TestAddressMapAgreesWithAMap() {
  static char places[300];
  std::mt19937 random(1);
  AddressMap<int> tested;
  std::map<const void*, int> plain;
  for (int turn = 0; turn < 20'000; ++turn) {
    const void* const address = &places[random() % sizeof places];
    const int* const found = tested.Find(address);
    CHECK(found != nullptr ? *found == plain.at(address) : plain.count(address) == 0, turn);
    if (found != nullptr && random() % 3 != 0) {
      tested.Erase(address);
      plain.erase(address);
    } else {
      tested.Set(address, plain[address] = turn);
    }
  }
}

// 0: for ...:       10: first()    20: if ...:    30: a()    else: 50: b()
//    60: if ...:    70: extra()    80: (back)     90: last()
void TestControlFlow() {
  const Function loop{1,
                      {{2, 90, true, true, 0},
                       {20, 50, true, false, 0},
                       {40, 60, false, false, 0},
                       {60, 80, true, false, 0},
                       {80, 2, false, false, 80},
                       {95, Function::kReturn, false, false, 0}}};
  const auto relation = [&](int own, int other) {
    const Stack stack{1, {{1, Hash(own), own}}, {&loop}, false, ""};
    return stack.To({{1, Hash(other), other}});
  };
  using Relation = Stack::Relation;
  CHECK(relation(30, 30) == Relation::kSame, "one line");
  CHECK(relation(30, 50) == Relation::kArms && relation(50, 30) == Relation::kArms, "two arms");
  CHECK(relation(30, 70) == Relation::kUnknown, "a later `if`");
  CHECK(relation(70, 10) == Relation::kBefore, "the next turn");
  CHECK(relation(70, 90) == Relation::kBefore, "after the loop");
  CHECK(relation(90, 10) == Relation::kUnknown, "back into the loop");
}

// This process plays both ranks, which have built the same two arrays on one line.
void TestAnArrayCountsAsHeldUntilItsEnd() {
  ScriptThread thread(ScriptThread::kMain);
  const Stack stack;
  const Invocation call{&thread, &stack, {}, 0, false, {}};
  const Origin arrays[] = {{Origins::MakeFromHost(call, 7)}, {Origins::MakeFromHost(call, 7)}};
  for (const Origin& array : arrays) Origins::Set(&array, array);
  const History theirs({{arrays[1]}}, 0);
  const auto evidence_at = [&](std::uint64_t time) {
    return History({{arrays[0]}}, time).Compare(theirs.ancestors()).evidence;
  };
  const std::uint64_t before = Origins::Tick();
  CHECK(evidence_at(before) == Evidence::kKnown, "while it lives");
  Origins::Forget(&arrays[1]);
  CHECK(evidence_at(before) == Evidence::kKnown, "for a run that was launched before its end");
  CHECK(evidence_at(Origins::Tick()) == Evidence::kNone, "for a later run");
}

void TestAnIdNamesOneLaunch() {
  Catalogue catalogue;
  const Program program;
  const std::int32_t first = catalogue.Start(program);
  CHECK(catalogue.Find(Runs::kNoLaunch).launch == nullptr, "the id of no launch");
  for (int run = 0; run < 70'000; ++run) {
    const std::int32_t id = catalogue.Start(program);
    CHECK(catalogue.Find(id).program == &program, run);
    CHECK(catalogue.Find(id + 1).launch == nullptr, run);
    if (run == 100) CHECK(catalogue.Find(first).launch == nullptr, "a launch that is long over");
  }
}

}  // namespace
}  // namespace jaxmpi

int main() {
  using namespace jaxmpi;
  TestAddressMapAgreesWithAMap();
  TestControlFlow();
  TestAnArrayCountsAsHeldUntilItsEnd();
  TestAnIdNamesOneLaunch();
}
