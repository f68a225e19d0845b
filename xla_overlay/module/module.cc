// jaxmpi._native. The same file is the provider that jaxlib's trampoline loads, so both see one
// job.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "xla_overlay/attach/allocator.h"
#include "xla_overlay/attach/jaxlib.h"
#include "xla_overlay/attach/launches.h"
#include "xla_overlay/attach/pools.h"
#include "xla_overlay/attach/provider.h"
#include "xla_overlay/attach/wrappers.h"
#include "xla_overlay/base/error.h"
#include "xla_overlay/ffi/handlers.h"
#include "xla_overlay/module/executables.h"
#include "xla_overlay/module/monitor.h"
#include "xla_overlay/pairing/python/hooks.h"

namespace jaxmpi {
namespace {

namespace py = pybind11;
using namespace py::literals;
using ReleaseGil = py::call_guard<py::gil_scoped_release>;

template <typename Enum>
Enum Named(const std::string& name, int count) {
  for (int value = 0; value < count; ++value) {
    if (name == Name(static_cast<Enum>(value))) return static_cast<Enum>(value);
  }
  Throw("unknown name: ", name);
}

// The library's functions and constants, the job's communicator, and that of the nodes' leaders.
using MpiRow = std::tuple<mpi::Resolver, mpi::Abi, mpi::Handle, std::optional<mpi::Handle>>;

// Never freed: XLA's threads and the signal handlers use it until the process is gone.
Job* StartJob(const Tuning& tuning,
              const std::vector<std::tuple<int, int, int, Domains>>& processes, int process,
              int arena_file, const std::optional<MpiRow>& mpi, bool shared_memory,
              bool single_copy, std::size_t core_cache_bytes, std::size_t shared_cache_bytes,
              double timeout_seconds, double report_seconds, double long_wait_seconds,
              std::size_t most_events) {
  Settings settings;
  settings.tuning = tuning;
  for (const auto& [rank, node, pid, domains] : processes)
    settings.roster.processes.push_back({rank, node, pid, domains});
  settings.roster.process = process;
  settings.arena_file = arena_file;
  if (mpi) {
    const auto& [resolver, abi, comm, leaders_comm] = *mpi;
    settings.library = std::make_shared<mpi::Library>(resolver, abi);
    settings.library->Start();
    settings.comm = comm;
    settings.leaders_comm = leaders_comm;
  }
  settings.shared_memory = shared_memory;
  settings.node = {single_copy, core_cache_bytes, shared_cache_bytes};
  settings.most_events = most_events;
  settings.limits = {timeout_seconds, report_seconds, long_wait_seconds};
  return new Job(settings);
}

py::list ListKnobs() {
  py::list knobs;
  for (const Knob& knob : Knobs()) {
    knobs.append(py::make_tuple(knob.name, knob.is_size, knob.usual, knob.least, knob.most,
                                knob.choices, knob.meaning));
  }
  return knobs;
}

using SymbolRows = std::vector<std::tuple<std::uint64_t, std::uint64_t, bool, std::string>>;

SymbolRows RowsOf(const attach::Jaxlib& jaxlib) {
  SymbolRows rows;
  for (const auto& [address, size, is_function, name] : jaxlib.symbols()) {
    rows.emplace_back(address, size, is_function, name);
  }
  return rows;
}

attach::Jaxlib JaxlibFrom(const std::string& path, const SymbolRows& rows) {
  std::vector<attach::Symbol> symbols;
  for (const auto& [address, size, is_function, name] : rows) {
    symbols.push_back({address, size, is_function, name});
  }
  return {path, symbols};
}

void ServeXla(Job& job, std::size_t ranks_on_node) {
  ReportCallsTo(job.runs(), attach::NoteCaller);
  ffi::Serve(job);
  provider::Serve(job);
  attach::TuneAllocator(job.tuning(), ranks_on_node);
}

py::dict Report(const Totals& totals) {
  return py::dict("calls"_a = totals.calls, "bytes"_a = totals.bytes, "steps"_a = totals.steps);
}

py::tuple RowOf(const Site& site) {
  return py::make_tuple(site.program != nullptr ? site.program->name : "", Name(site.kind),
                        site.group, site.device);
}

py::list ListSleepers(Job& job) {
  py::list rows;
  for (const auto& [site, since] : job.Sleepers())
    rows.append(py::make_tuple(RowOf(site), since.count()));
  return rows;
}

py::tuple CopyRecords(Job& job) {
  const Recorder::Records records = job.recorder()->Copy();
  py::list rows;
  for (const Recorder::Sums& sums : records.sums) {
    rows.append(py::make_tuple(RowOf(sums.site), sums.calls, sums.bytes, sums.seconds, sums.waiting,
                               sums.overlapped, sums.overlapped_waiting));
  }
  const py::bytes events(reinterpret_cast<const char*>(records.events.data()),
                         records.events.size() * sizeof(Recorder::Event));
  return py::make_tuple(rows, events, records.dropped);
}

// One collective on two flat byte buffers, without JAX.
void RunWithoutJax(Job& job, const std::vector<std::pair<int, int>>& group, int index,
                   const std::string& kind, const std::string& type, const std::string& op,
                   const py::buffer& send, const py::buffer& recv, std::optional<int> source,
                   const std::vector<std::int64_t>& targets) {
  std::vector<Device> devices;
  devices.reserve(group.size());
  for (const auto& [process, local] : group) devices.push_back({process, local});
  Member& member = job.Join(devices, index);

  Call call;
  call.kind = Named<Kind>(kind, kKindCount);
  call.type = Named<Type>(type, kTypeCount);
  call.op = Named<Op>(op, kOpCount);
  const std::size_t blocks_in = BlocksGiven(call.kind, group.size());
  const std::size_t blocks_out = BlocksTaken(call.kind, group.size());
  const py::buffer_info in = send.request();
  const py::buffer_info out = recv.request(/*writable=*/true);
  call.bytes = in.size / blocks_in;
  const auto holds = [&](const py::buffer_info& buffer, std::size_t blocks) {
    return buffer.ndim == 1 && buffer.itemsize == 1 &&
           (buffer.size < 2 || buffer.strides[0] == 1) &&
           static_cast<std::size_t>(buffer.size) == call.bytes * blocks;
  };
  if (!holds(in, blocks_in) || !holds(out, blocks_out)) Throw("the buffers do not fit the call");
  call.send = static_cast<const std::byte*>(in.ptr);
  call.recv = static_cast<std::byte*>(out.ptr);
  call.sends = Blocks::Within(call.send, call.bytes);
  call.recvs = Blocks::Within(call.recv, call.bytes);
  call.source = source.value_or(kNobody);
  call.targets = targets.data();
  call.target_count = targets.size();

  const py::gil_scoped_release release;
  member.Perform(call);
}

std::optional<py::bytes> ReadProcess(int pid, std::uintptr_t address, std::size_t bytes) {
  std::string data(bytes, '\0');
  if (!CopyFromProcess(reinterpret_cast<std::byte*>(data.data()), pid, address, bytes)) return {};
  return py::bytes(data);
}

// Python 3.11's sys.exit sets a bare status as the error, and the interpreter exits without ever
// making a SystemExit of it. This changes the function itself, in the table of the module `sys`:
// `sys.exit(main())` has looked it up before main() starts the job, and a library may have wrapped
// it.
void RaiseInstances() {
  using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
  static FastCall original = nullptr;
  PyMethodDef* exit = PyModule_GetDef(py::module_::import("sys").ptr())->m_methods;
  while (std::string_view(exit->ml_name) != "exit") ++exit;
  if (original != nullptr || exit->ml_flags != METH_FASTCALL) return;
  const FastCall normalising = [](PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    PyObject* const result = original(self, arguments, count);
    py::error_scope error;
    PyErr_NormalizeException(&error.type, &error.value, &error.trace);
    return result;
  };
  original = reinterpret_cast<FastCall>(reinterpret_cast<void (*)()>(exit->ml_meth));
  exit->ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(normalising));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::register_exception<Error>(module, "Error", py::module_::import("jaxmpi").attr("Error"));

  module.def("knobs", ListKnobs);
  module.def("create_arena", Arena::CreateFile);
  module.def("read_process", ReadProcess);
  module.def("kernels", [](const Tuning& tuning) {
    UseKernels(kVectorSets[tuning.vectors]);
    return BestKernels().name;
  });
  module.def("has_local_symbols", attach::HasLocalSymbols);
  module.def("start_trampoline_of", attach::StartTrampolineOf);
  module.def("wrap_imports_of", attach::WrapImportsOf);
  module.def("watch_log_of", attach::WatchLogOf);
  module.def("provider_loaded", provider::Loaded);
  module.def("serves_patched_jaxlib", provider::ServesPatchedJaxlib);
  module.def("raise_instances", RaiseInstances);
  module.def("allow_larger_pool", [](int threads) {
    attach::AllowLargerPool(threads, provider::Served()->tuning().extra_threads,
                            [] { return PyGILState_GetThisThreadState() != nullptr; });
  });
  module.def("set_ids_per_process", attach::SetIdsPerProcess);
  module.def("uses_larger_pool", attach::UsesLargerPool);

  py::class_<Tuning>(module, "Tuning")
      .def(py::init<std::map<std::string, std::uint64_t>>())
      .def("may_use_library", [](const Tuning& tuning, std::size_t nodes) {
        return tuning.network.MayUseLibrary(nodes);
      });

  BindPairing(module);
  BindMonitor(module);
  BindExecutables(module);

  py::class_<Program>(module, "Program")
      .def(py::init())
      .def_readwrite("name", &Program::name)
      .def_readwrite("code", &Program::code)
      .def_readwrite("function", &Program::function)
      .def_readwrite("structure", &Program::structure)
      .def_readwrite("devices", &Program::devices)
      .def_readwrite("local_devices", &Program::local_devices)
      .def_readwrite("first_local_device", &Program::first_local_device)
      .def_readwrite("collectives", &Program::collectives)
      .def_readwrite("narrowed", &Program::narrowed)
      .def_readwrite("combined", &Program::combined)
      .def_readwrite("swapped", &Program::swapped)
      .def_readwrite("shared_constants", &Program::shared_constants)
      .def_readwrite("fell_back", &Program::fell_back)
      .def_readwrite("sequences", &Program::sequences)
      .def_readwrite("places", &Program::places)
      .def_readwrite("lines_of_places", &Program::lines_of_places)
      .def_readwrite("scattered", &Program::scattered)
      .def_readwrite("early", &Program::early);
  module.def("start_run", provider::Start);
  module.def("begin_run", provider::BeginRun, ReleaseGil());
  module.def("end_run", provider::EndRun);

  py::class_<attach::Registration>(module, "Registration")
      .def(py::init<const Program*, const std::function<void()>&>());

  py::class_<attach::Jaxlib>(module, "Jaxlib")
      .def(py::init<std::string>())
      .def(py::init(&JaxlibFrom))
      .def("symbols", RowsOf)
      .def("start_trampoline", &attach::Jaxlib::StartTrampoline)
      .def("wrap_pools", &attach::Jaxlib::WrapPools)
      .def("attach", &attach::Jaxlib::Attach);

  py::class_<Job, std::unique_ptr<Job, py::nodelete>>(module, "Job")
      .def(py::init(&StartJob), py::kw_only(), "tuning"_a, "processes"_a, "process"_a,
           "arena_file"_a, "mpi"_a, "shared_memory"_a, "single_copy"_a, "core_cache_bytes"_a,
           "shared_cache_bytes"_a, "timeout_seconds"_a, "report_seconds"_a, "long_wait_seconds"_a,
           "most_events"_a)
      .def(
          "add_program", [](Job& job, const Program& program) { return &job.runs().Add(program); },
          py::return_value_policy::reference)
      .def(
          "agree_on_transfer",
          [](Job& job, std::uint64_t ends, const std::vector<int>& processes, bool only_tells) {
            return job.transfers().Agree(ends, processes, only_tells);
          },
          ReleaseGil())
      .def("note_that_pools_are_fixed",
           [](Job& job) { job.deadlock_detector().NoteThatPoolsAreFixed(); })
      .def("status", &Job::status, py::return_value_policy::reference)
      .def("sleepers", ListSleepers)
      .def("records", CopyRecords)
      .def("serve_xla", ServeXla)
      .def("set_device_count", &Job::SetDeviceCount)
      .def("run", RunWithoutJax, "group"_a, "index"_a, "kind"_a, "type"_a, "op"_a, "send"_a,
           "recv"_a, "source"_a = py::none(), "targets"_a = py::tuple())
      .def("traffic",
           [](Job& job) {
             return py::dict("shared_memory"_a = Report(job.SharedTotals()),
                             "mpi"_a = Report(job.MpiTotals()));
           })
      .def("leave", &Job::Leave, "number"_a, "unless_awaited"_a, ReleaseGil())
      .def("node_was_interrupted", &Job::NodeWasInterrupted)
      .def("note_script_ended", [](Job& job) { job.table().own().script_ended = true; })
      .def("allow_exit", [](Job& job, bool may) { job.table().own().may_exit = may; })
      .def("claim_failure", [](Job& job, int status) { return job.table().ClaimFailure(status); })
      .def("end", &Job::End, ReleaseGil());
}

}  // namespace jaxmpi
