#include "xla_overlay/pairing/pairing.h"

#include "xla_overlay/pairing/catalogue.h"
#include "xla_overlay/pairing/launches.h"
#include "xla_overlay/pairing/rounds.h"

namespace jaxmpi {

LaunchOrder OrderOf(const Launch& launch) { return launch.order; }

std::string CallerOf(const Launch& launch) {
  return launch.run->stack != nullptr ? launch.run->stack->text : "";
}

Runs::Runs()
    : catalogue_(std::make_unique<Catalogue>()),
      launches_(std::make_unique<Launches>(*catalogue_)) {}
Runs::~Runs() = default;

const Program& Runs::Add(const Program& program) { return catalogue_->Add(program); }
const Executable& Runs::Add(const Executable& executable) { return launches_->Add(executable); }

Runs::Begun Runs::Begin(std::uint64_t key, std::uint32_t run_id) {
  return launches_->Begin(key, run_id);
}

std::int32_t Runs::Start(const Program& program) { return catalogue_->Start(program); }
Run Runs::Find(std::int32_t id) const { return catalogue_->Find(id); }

std::map<int, LaunchOrder> Runs::LastLaunchOfEachThread() const {
  return catalogue_->LastLaunchOfEachThread();
}

bool Runs::IsOnItsWay(const LaunchOrder& launch) const {
  return catalogue_->AnyLaunch([&](const Launch& any) {
    return any.order.time == launch.time && any.arrival == Launch::kOnItsWay;
  });
}

Launches& LaunchesOf(Runs& runs) { return *runs.launches_; }

Pairer::Pairer(Rule rule) : rule_(rule), rounds_(std::make_unique<Rounds>()) {}
Pairer::~Pairer() = default;

std::optional<Pairing> Pairer::Find(const Run& run) const {
  return run.launch != nullptr ? run.launch->pairings.Find(this) : Pairing{};
}

Pairer::Outcome Pairer::Pair(Activity& activity, const Call* piggyback, Seconds polling,
                             const Perform& perform) {
  Launch& launch = *activity.run.launch;
  Outcome outcome{{kPairing + launch.order.time, {}}};
  if (rule_ != Rule::kLocal) {
    const RunFacts facts = rule_ == Rule::kChecked ? RunFacts::Of(launch, this, activity.asked)
                                                   : RunFacts::OfCalls(launch, activity.asked);
    outcome = rounds_->Pair(activity, facts, piggyback, polling, perform);
    // Once all of its devices have agreed, the run's results have the same ids on every rank.
    if (static_cast<int>(activity.layout.size()) == launch.program->devices) {
      std::uint64_t none = 0;
      launch.run->paired_as.compare_exchange_strong(
          none, Hash(activity.layout.key.low, outcome.pairing.match_key));
    }
  }
  launch.catalogue->AddPairing(launch, this, outcome.pairing);
  return outcome;
}

}  // namespace jaxmpi
