#include "xla_overlay/module/executables.h"

#include <pybind11/stl.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "xla_overlay/attach/image.h"
#include "xla_overlay/ffi/handlers.h"
#include "xla_overlay/linalg/any_source.h"

namespace jaxmpi {
namespace {

namespace py = pybind11;

// The group, the device's index there, and a permute's source and targets.
using RouteRow = std::tuple<std::vector<std::pair<int, int>>, int, std::optional<int>,
                            std::vector<std::int64_t>>;

// As a capsule, which is quicker to open than an object of pybind11's.
py::capsule AddExecutable(const Program* program, std::uint64_t key, std::uint64_t numbering,
                          const std::map<int, std::vector<RouteRow>>& routes) {
  const auto all = std::make_shared<Routes>();
  for (const auto& [device, rows] : routes) {
    for (const auto& [members, index, source, targets] : rows) {
      std::vector<Device> group;
      for (const auto& [process, local] : members) group.push_back({process, local});
      all->by_device[device].emplace_back(group, index, source.value_or(kNobody), targets);
    }
  }
  return py::capsule(&ffi::ServedRuns().Add(Executable{program, key, numbering, all}));
}

void UseScalapack(const std::map<std::string, std::uintptr_t>& functions, mpi::Handle comm,
                  const std::map<std::string, py::capsule>& lapack) {
  std::map<std::string, ffi::c::Handler> handlers;
  for (const auto& [name, capsule] : lapack)
    handlers[name] = reinterpret_cast<ffi::c::Handler>(capsule.get_pointer());
  ffi::UseScalapack(functions, comm, handlers);
}

void NameSourcesIn(const std::string& path, std::uintptr_t receive, std::uintptr_t probe,
                   int any_source, int source_in_status) {
  const attach::Image blacs(path);
  if (void** const slot = blacs.ImportOf("MPI_Recv")) {
    blacs.Apply(
        {{slot, linalg::ReceiveFromNamedSource(receive, probe, any_source, source_in_status)}});
  }
}

}  // namespace

void BindExecutables(py::module_& module) {
  module.def("handlers", [] {
    std::map<std::string, py::capsule> capsules;
    for (const auto& [name, handler] : ffi::Handlers())
      capsules.emplace(name, py::capsule(reinterpret_cast<void*>(handler)));
    return capsules;
  });
  module.def("use_scalapack", UseScalapack);
  module.def("name_sources_in", NameSourcesIn);
  module.def("add_executable", AddExecutable);
  module.def("arrays_sent_early", ffi::ArraysOverlapped);
}

}  // namespace jaxmpi
