// The monitor, as Python sees it. Nothing here that returns lets go of the GIL: Python may end the
// status service's thread when it next takes it.
#include "xla_overlay/module/monitor.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <future>
#include <memory>

#include "xla_overlay/monitor/ending.h"
#include "xla_overlay/monitor/failure_detector.h"
#include "xla_overlay/monitor/failure_tree.h"
#include "xla_overlay/monitor/gateway_watch.h"
#include "xla_overlay/monitor/signals.h"

namespace jaxmpi {
namespace {

namespace py = pybind11;

using Answers = std::future<std::string>;

Topic TopicNamed(const std::string& name) {
  return static_cast<Topic>(std::find(kTopics.begin(), kTopics.end(), name) - kTopics.begin());
}

std::vector<std::string> Questions(const StatusService& status) {
  std::vector<std::string> names;
  for (const Topic topic : status.QuestionsForPython())
    names.emplace_back(kTopics[static_cast<int>(topic)]);
  return names;
}

Answers Collect(StatusService& status, const std::string& topic, std::optional<int> process,
                std::optional<double> seconds) {
  const auto promise = std::make_shared<std::promise<std::string>>();
  const StatusService::Question question{TopicNamed(topic),
                                         process.value_or(StatusService::kEveryone),
                                         seconds ? Seconds(*seconds) : StatusService::kNodeAnswers};
  status.Collect(question, [&status, promise](const std::string& answers) {
    promise->set_value(answers);
    status.Ring();
  });
  return promise->get_future();
}

std::optional<py::bytes> Take(Answers& answers) {
  if (answers.wait_for(Seconds::zero()) != std::future_status::ready) return std::nullopt;
  return py::bytes(answers.get());
}

}  // namespace

void BindMonitor(py::module_& module) {
  const auto monitor = Monitor::OfProcess;
  module.def("watch_launcher", [=](int pid, int rank) { WatchLauncher(monitor(), pid, rank); });
  module.def("watch_neighbour", [=](Job& job, double longest_stop) {
    WatchNeighbour(monitor(), job, Seconds(longest_stop));
  });
  module.def("watch_while_starting",
             [=](const std::map<int, int>& ranks, const std::vector<std::string>& leftovers) {
               return WatchWhileStarting(monitor(), ranks, leftovers);
             });
  module.def("watch_gateway",
             [=](int pid, double longest_stop, const std::vector<std::string>& leftovers) {
               WatchGateway(monitor(), pid, Seconds(longest_stop), leftovers);
             });
  module.def("stop_watching_gateway", StopWatchingGateway);
  module.def("end_job", ending::End, py::call_guard<py::gil_scoped_release>());
  module.def("ask_launcher_with", ending::NoteLauncher);
  module.def("end_at_second_interrupt", [=](Job& job) { EndAtSecondInterrupt(monitor(), job); });
  module.def("count_interrupts", CountInterrupts);
  module.def("report_crashes", ReportCrashes);
  module.def("remember_termination", RememberTermination);
  module.def("share_termination", [=](Job& job) { ShareTermination(monitor(), job); });
  module.def("preemption_is_polled", PreemptionIsPolled);

  py::class_<FailureTree, std::unique_ptr<FailureTree, py::nodelete>>(module, "FailureTree")
      .def(py::init([=](int process, const std::map<int, int>& links, bool is_complete) {
        return new FailureTree(monitor(), process, links, is_complete);
      }))
      .def("leave", &FailureTree::Leave)
      .def("end_all", &FailureTree::EndAll)
      .def_property_readonly("has_left", &FailureTree::has_left);

  py::class_<Answers>(module, "Answers").def("take", Take);

  py::class_<StatusService>(module, "StatusService")
      .def("start", [=](StatusService& status, int listener,
                        const std::string& title) { status.Start(monitor(), listener, title); })
      .def("use_mpi", &StatusService::UseMpi)
      .def("bell", &StatusService::bell)
      .def("questions", Questions)
      .def("answer", [](StatusService& status, const std::string& topic,
                        const std::string& text) { status.Answer(TopicNamed(topic), text); })
      .def("collect", Collect);
}

}  // namespace jaxmpi
