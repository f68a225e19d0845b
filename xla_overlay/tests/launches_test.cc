// Which launch a run's first call finds, in each order in which the two threads may get there.
#include "xla_overlay/pairing/launches.h"

#include <thread>

#include "xla_overlay/tests/check.h"

namespace jaxmpi {
namespace {

constexpr std::uint64_t kKey = 7, kNumbering = 3;

struct Process {
  // Returns the run, which has not begun.
  std::shared_ptr<Producer> LaunchInFastPath() {
    Invocation call;
    const auto entered = launches.Enter(call);
    CHECK(entered.has_value(), "the fast path is closed");
    launches.NoteLaunched(executable, call);
    if (entered) launches.Leave(*entered, /*has_failed=*/false);
    return call.run;
  }
  bool IsFastPathOpen(bool fails = false) {
    Invocation call;
    const auto entered = launches.Enter(call);
    if (entered) launches.Leave(*entered, fails);
    return entered.has_value();
  }
  std::shared_ptr<Producer> Begin(std::uint32_t id) {
    return launches.Begin(kKey, id).run.launch->run;
  }

  Catalogue catalogue;
  Launches launches{catalogue};
  const Program program{};
  const Executable& executable = launches.Add({&program, kKey, kNumbering, {}});
};

void TestARunThatBeginsInsideTheCall() {
  Process process;
  Invocation call;
  const auto entered = process.launches.Enter(call);
  std::shared_ptr<Producer> begun;
  std::thread([&] {
    CHECK(!process.IsFastPathOpen(), "for a second thread");
    begun = process.Begin(100);
  }).join();
  process.launches.NoteLaunched(process.executable, call);
  if (entered) process.launches.Leave(*entered, /*has_failed=*/false);
  CHECK(begun == call.run, "the open call");
}

void TestRunsThatXlaDrops() {
  Process process;
  const auto first = process.LaunchInFastPath();
  CHECK(!process.IsFastPathOpen(), "while no id is known");
  CHECK(process.Begin(UINT32_MAX - 9) == first, "the only launch");
  process.LaunchInFastPath();
  const auto third = process.LaunchInFastPath();
  CHECK(process.Begin(UINT32_MAX - 7) == third, "after a dropped run");

  process.IsFastPathOpen(/*fails=*/true);
  process.LaunchInFastPath();
  CHECK(!process.IsFastPathOpen(), "as the failed call may have taken an id");
  Invocation in_python;
  const std::int32_t id = process.launches.Announce(process.executable, in_python);
  CHECK(process.Begin(id) == in_python.run, "an announced run");
  const auto last = process.LaunchInFastPath();
  CHECK(process.Begin(UINT32_MAX - 4) == last, "after one was dropped whose id was unknown");
}

void TestOnlyOneExecutableOfEachNumberingTakesTheFastPath() {
  Process process;
  const auto may_take_it = [&](std::uint64_t key, std::uint64_t numbering) {
    const Executable& added = process.launches.Add({&process.program, key, numbering, {}});
    return process.launches.MayTakeFastPath(added);
  };
  CHECK(may_take_it(kKey, kNumbering), "the same again");
  CHECK(!may_take_it(kKey, kNumbering + 1), "a copy with another fingerprint");
  CHECK(!may_take_it(kKey + 1, kNumbering), "another program with this fingerprint");
  CHECK(may_take_it(kKey + 2, kNumbering + 2), "another program");
}

}  // namespace
}  // namespace jaxmpi

int main() {
  jaxmpi::TestARunThatBeginsInsideTheCall();
  jaxmpi::TestRunsThatXlaDrops();
  jaxmpi::TestOnlyOneExecutableOfEachNumberingTakesTheFastPath();
}
