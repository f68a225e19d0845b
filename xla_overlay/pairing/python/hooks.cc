#include "xla_overlay/pairing/python/hooks.h"

#include <pthread.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "xla_overlay/base/error.h"
#include "xla_overlay/pairing/launches.h"
#include "xla_overlay/pairing/origins.h"

namespace jaxmpi {
namespace {

namespace py = pybind11;

constexpr std::size_t kMostFrames = 96;
constexpr int kLinesShown = 2;

struct Code {
  py::object alive;  // So that its address stays its own.
  std::string file;
  bool is_skipped = false, is_installed = false;
  Function function;
};

// A thread that is inside a compiled function.
struct Caller {
  PyObject* function;
  PyThreadState* thread;
  PyFrameObject* frame;
  bool may_launch_collectives;
};

// Only for threads that hold the GIL. It is never freed, as arrays die until Python is gone.
struct State {
  Launches* launches = nullptr;
  void (*on_call)() = nullptr;
  py::object describe_code, name_thread, flatten;
  PyObject* module_name = nullptr;  // Python interns the names of code.
  PyTypeObject* array_type = nullptr;
  destructor free_array = nullptr;
  std::unordered_map<PyCodeObject*, Code> codes;
  std::unordered_map<std::uint64_t, Stack> stacks;  // By their addresses and offsets.
  std::vector<Caller> callers;
  // The sources of the functions whose fast path may launch collectives. Some may be gone.
  std::unordered_set<const PyObject*> with_collectives;
  std::vector<Argument> spare_arguments;  // Allocating so much slows JAX's own allocations.
};
State& state = *new State;

thread_local std::shared_ptr<ScriptThread> own_thread;

ScriptThread& OwnThread() {
  if (!own_thread)
    own_thread = std::make_shared<ScriptThread>(state.name_thread().cast<std::uint64_t>());
  return *own_thread;
}

const Code& CodeOf(PyCodeObject* object) {
  if (const auto found = state.codes.find(object); found != state.codes.end()) return found->second;
  Code code{
      py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(object)), {}, {}, {}, {}};
  std::vector<std::tuple<int, int, bool, bool, int>> jumps;
  auto facts = std::tie(code.file, code.is_skipped, code.is_installed, code.function.digest, jumps);
  facts = state.describe_code(code.alive)
              .cast<std::tuple<std::string, bool, bool, std::uint64_t, decltype(jumps)>>();
  for (const auto& [offset, target, is_conditional, leaves_for_loop, last_of_loop] : jumps) {
    code.function.jumps.push_back({offset, target, is_conditional, leaves_for_loop, last_of_loop});
  }
  return state.codes.emplace(object, std::move(code)).first->second;
}

struct Frame {
  PyCodeObject* code;
  int offset;
};

bool IsModule(const PyCodeObject& code) { return code.co_name == state.module_name; }

// The frames are the innermost first. Python moves a call's offset as it specialises the code.
Stack StackOf(const Frame* frames, std::size_t count) {
  Stack stack;
  const bool has_script = std::any_of(frames, frames + count, [](auto& frame) {
    return !CodeOf(frame.code).is_skipped && !CodeOf(frame.code).is_installed;
  });
  int shown = 0;
  std::string last_shown;
  for (const Frame* frame = frames; frame != frames + count; ++frame) {
    const Code& code = CodeOf(frame->code);
    if (code.is_skipped) continue;
    int line = 0, column = 0, last_line = 0, last_column = 0;
    PyCode_Addr2Location(frame->code, frame->offset, &line, &column, &last_line, &last_column);
    const Function& function = code.function;
    const std::uint64_t digest = Hash(function.digest, line, column, last_line, last_column);
    stack.digest = Hash(stack.digest, digest);
    stack.positions.insert(stack.positions.begin(), {function.digest, digest, frame->offset,
                                                     !function.MustReach(0, frame->offset)});
    stack.functions.insert(stack.functions.begin(), &function);
    stack.is_in_coroutine |= (frame->code->co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR)) != 0 &&
                             !IsModule(*frame->code);
    if ((has_script && code.is_installed) || shown == kLinesShown) continue;
    // A comprehension or a lambda has a frame of its own, often on its caller's line.
    const std::string place = Join(code.file, ":", line);
    if (place != last_shown) stack.text += Join(shown++ == 0 ? "" : " from ", place);
    last_shown = place;
  }
  return stack;
}

// What is outside the script's top level, such as a profiler or a notebook, is left out.
const Stack& OwnStack() {
  std::array<Frame, kMostFrames> frames;
  std::size_t count = 0;
  std::uint64_t key = 0;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame && count < frames.size()) {
    auto* const each = reinterpret_cast<PyFrameObject*>(frame.ptr());
    PyCodeObject* const code = PyFrame_GetCode(each);
    Py_DECREF(code);  // The frame holds it.
    frames[count] = {code, PyFrame_GetLasti(each)};
    key = Mix(key + (reinterpret_cast<std::uintptr_t>(code) << 16) + frames[count++].offset);
    if (IsModule(*code)) break;
    frame = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(each)));
  }
  const auto found = state.stacks.find(key);
  if (found != state.stacks.end()) return found->second;
  return state.stacks.try_emplace(key, StackOf(frames.data(), count)).first->second;
}

Invocation OwnInvocation() { return {&OwnThread(), &OwnStack(), {}, 0, false, {}}; }

// `visit(leaf, is_keyed)`, in JAX's order.
template <typename Visit>
void ForEachLeaf(PyObject* tree, const Visit& visit, int depth = 0) {
  constexpr int kDeepest = 32;  // A static argument may contain itself.
  if (Py_TYPE(tree) == state.array_type || PyLong_Check(tree) || PyFloat_Check(tree) ||
      tree == Py_None) {
    return visit(tree, false);
  }
  if ((PyList_CheckExact(tree) || PyTuple_CheckExact(tree)) && depth < kDeepest) {
    for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(tree); ++at) {
      ForEachLeaf(PySequence_Fast_GET_ITEM(tree, at), visit, depth + 1);
    }
    return;
  }
  const auto flat =
      py::reinterpret_steal<py::object>(PyObject_CallOneArg(state.flatten.ptr(), tree));
  if (!flat) {  // Unless it is static, JAX will say why it is no tree.
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw py::error_already_set();
    return PyErr_Clear();
  }
  for (const py::handle leaf : py::handle(PyTuple_GET_ITEM(flat.ptr(), 0))) visit(leaf.ptr(), true);
}

void AddArgument(Invocation& call, std::uint64_t key, PyObject* tree) {
  auto slot = static_cast<std::uint32_t>(key);
  ForEachLeaf(tree, [&](PyObject* leaf, bool is_keyed) {
    ++slot;
    const Origin* const origin = Py_TYPE(leaf) == state.array_type ? Origins::Find(leaf) : nullptr;
    if (origin != nullptr) {
      call.arguments.push_back({*origin, slot, is_keyed});
    } else if (PyLong_CheckExact(leaf) || PyFloat_CheckExact(leaf)) {
      const Py_hash_t digest = PyObject_Hash(leaf);
      call.numbers += Hash(slot, digest);
      call.has_other_data |= digest == -2;  // Python gives -1 and -2 one hash.
    } else {
      call.has_other_data |= leaf != Py_None && !PyUnicode_Check(leaf);
    }
  });
}

// Python may end a daemon thread inside `function`, so nothing here may own a Python object then.
PyObject* Watch(ternaryfunc function, PyObject* self, PyObject* arguments, PyObject* keywords) {
  PyObject* results = nullptr;
  state.on_call();
  try {
    Invocation call = OwnInvocation();
    call.arguments.swap(state.spare_arguments);
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(arguments); ++at) {
      AddArgument(call, Hash(at), PyTuple_GET_ITEM(arguments, at));
    }
    if (keywords != nullptr) {
      for (const auto [name, value] : py::reinterpret_borrow<py::dict>(keywords)) {
        AddArgument(call, HashText(name.cast<std::string_view>()), value.ptr());
      }
    }
    Invocation* const outer = std::exchange(Invocation::current, &call);
    results = function(self, arguments, keywords);
    Invocation::current = outer;
    call.arguments.clear();
    call.arguments.swap(state.spare_arguments);
    if (results == nullptr || !call.run) return results;
    std::uint32_t result = 0;
    ForEachLeaf(results, [&](PyObject* leaf, bool) {
      if (Py_TYPE(leaf) == state.array_type) Origins::Set(leaf, {call.run, result++});
    });
    return results;
  } catch (py::error_already_set& error) {
    Py_XDECREF(results);
    error.restore();
    return nullptr;
  }
}

// Two `jit`s of one Python function share their cache.
const PyObject* SourceOf(PyObject* function) {
  return py::getattr(function, "_fun", py::none()).ptr();
}

// Whether another thread is in JAX's Python code for this function, as it is in a first call.
bool IsInFirstCallElsewhere(PyObject* function) {
  return std::any_of(state.callers.begin(), state.callers.end(), [&](const Caller& other) {
    if (other.thread == PyThreadState_Get() || Py_IsInitialized() == 0) return false;
    PyFrameObject* const innermost = PyThreadState_GetFrame(other.thread);
    Py_XDECREF(innermost);
    return innermost != other.frame && SourceOf(function) == SourceOf(other.function);
  });
}

PyObject* CallInPython(PyObject* self, PyObject* arguments, PyObject* keywords) {
  PyObject* const in_python = PyObject_GetAttrString(self, "_cache_miss");
  PyObject* const all = in_python ? PyObject_Call(in_python, arguments, keywords) : nullptr;
  PyObject* const results = all ? PySequence_GetItem(all, 0) : nullptr;
  Py_XDECREF(all);
  Py_XDECREF(in_python);
  return results;
}

auto OwnCaller() {
  return std::find_if(
      state.callers.rbegin(), state.callers.rend(),
      [own = PyThreadState_Get()](const Caller& each) { return each.thread == own; });
}

PyObject* CallCompiled(PyObject* self, PyObject* arguments, PyObject* keywords) {
  // JAX would hold this thread until that first call returns. A small program runs inside the call,
  // where it may be waiting for other ranks, and they for this thread.
  if (IsInFirstCallElsewhere(self)) return CallInPython(self, arguments, keywords);
  Launches& launches = *state.launches;
  const auto entered = launches.Enter(*Invocation::current);
  if (!entered && state.with_collectives.count(SourceOf(self)) != 0)
    return CallInPython(self, arguments, keywords);
  state.callers.push_back({self, PyThreadState_Get(), PyEval_GetFrame(), entered.has_value()});
  PyObject* const results = PyVectorcall_Call(self, arguments, keywords);
  if (entered) launches.Leave(*entered, /*has_failed=*/results == nullptr);
  if (const auto own = OwnCaller(); own != state.callers.rend())
    state.callers.erase(own.base() - 1);
  return results;
}

// For the function whose first call this thread is in. False if that is not safe now.
bool AllowCollectivesInFastPath() {
  const auto own = OwnCaller();
  if (own == state.callers.rend()) return false;
  const PyObject* const source = SourceOf(own->function);
  state.with_collectives.insert(source);
  return std::none_of(state.callers.begin(), state.callers.end(), [&](const Caller& other) {
    return other.thread != own->thread && !other.may_launch_collectives &&
           SourceOf(other.function) == source;
  });
}

// Python calls the objects of such a type through `tp_call` once the flag is gone.
void WatchCallsOf(const py::type& type) {
  auto* const slots = reinterpret_cast<PyTypeObject*>(type.ptr());
  if (slots->tp_call != PyVectorcall_Call)
    Throw("cannot follow this jaxlib's calls. Upgrade jaxmpi.");
  slots->tp_flags &= ~Py_TPFLAGS_HAVE_VECTORCALL;
  slots->tp_call = [](PyObject* self, PyObject* arguments, PyObject* keywords) {
    return Watch(CallCompiled, self, arguments, keywords);
  };
}

void WatchArrays(const py::type& type, py::object flatten) {
  pthread_atfork(nullptr, nullptr, [] { state.callers.clear(); });
  state.flatten = std::move(flatten);
  state.array_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  state.free_array = std::exchange(state.array_type->tp_dealloc, [](PyObject* array) {
    Origins::Forget(array);
    state.free_array(array);
  });
}

// It calls its first argument with the tuple and the dictionary that follow.
PyObject* CallAndWatch(PyObject*, PyObject* const* arguments, Py_ssize_t) {
  return Watch(PyObject_Call, arguments[0], arguments[1], arguments[2]);
}

const Executable& ExecutableIn(const py::handle& capsule) {
  return *static_cast<const Executable*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
}

std::int32_t Announce(const py::capsule& executable) {
  Invocation unknown;
  Invocation& call = Invocation::current != nullptr ? *Invocation::current : unknown;
  return state.launches->Announce(ExecutableIn(executable), call);
}

// It takes an executable and a tuple of one, and returns what is in that.
PyObject* NoteLaunched(PyObject*, PyObject* const* arguments, Py_ssize_t) {
  try {
    if (Invocation* const call = Invocation::current)
      state.launches->NoteLaunched(ExecutableIn(arguments[0]), *call);
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
  return PySequence_GetItem(arguments[1], 0);
}

// Holds a thread's name from the moment when another starts it.
struct NewThread {
  NewThread() {
    const std::uint64_t line = OwnStack().digest;
    thread =
        std::make_shared<ScriptThread>(Hash(OwnThread().name(), line, OwnThread().Count(line)));
  }
  void Enter() { std::swap(thread, own_thread); }
  void Leave() { own_thread = std::move(thread); }

  std::shared_ptr<ScriptThread> thread;
};

}  // namespace

void ReportCallsTo(Runs& runs, void (*on_call)()) {
  state.launches = &LaunchesOf(runs);
  state.on_call = on_call;
}

void BindPairing(py::module_& module) {
  module.attr("MAIN_THREAD") = ScriptThread::kMain;
  module.def("read_script_with", [](py::object describe_code, py::object name_thread) {
    state.module_name = PyUnicode_InternFromString("<module>");
    state.describe_code = std::move(describe_code);
    state.name_thread = std::move(name_thread);
  });
  module.def("watch_arrays", WatchArrays);
  module.def("watch_calls_of", WatchCallsOf);
  module.def("allow_collectives_in_fast_path", AllowCollectivesInFastPath);
  module.def("note_built", [](const py::handle& array, std::uint64_t type, std::uint64_t data) {
    Origins::Set(array.ptr(), {Origins::MakeFromHost(OwnInvocation(), type, data)});
  });
  module.def("code_being_run", [] {
    const Invocation* const call = Invocation::current;
    return call != nullptr && call->run ? call->run->code : 0;
  });
  module.def("announce_launch", Announce);
  module.def("may_take_fast_path", [](const py::capsule& executable) {
    return state.launches->MayTakeFastPath(ExecutableIn(executable));
  });
  static PyMethodDef functions[] = {
      {"note_launched", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(NoteLaunched)),
       METH_FASTCALL, nullptr},
      {"call_and_watch", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(CallAndWatch)),
       METH_FASTCALL, nullptr},
      {}};
  PyModule_AddFunctions(module.ptr(), functions);
  py::class_<NewThread>(module, "NewThread")
      .def(py::init())
      .def("enter", &NewThread::Enter)
      .def("leave", &NewThread::Leave);
}

}  // namespace jaxmpi
