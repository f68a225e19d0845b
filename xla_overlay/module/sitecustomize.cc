// Installs the import hook when jaxmpi is on PYTHONPATH, where Python reads no .pth file.
//
// Python imports a module of this name as it starts. Ours is an extension module for the sake of
// its file's name, such as sitecustomize.cpython-311-x86_64-linux-gnu.so. No other package has that
// name, so installing overwrites nothing, and other versions of Python on the same path ignore it.
#include <Python.h>

namespace {

int Execute(PyObject* module) {
  PyObject* const body = PyImport_ImportModule("_jaxmpi_sitecustomize");
  if (body == nullptr) return -1;
  PyObject* const result = PyObject_CallMethod(body, "run_next", "O", module);
  Py_DECREF(body);
  if (result == nullptr) return -1;
  Py_DECREF(result);
  return 0;
}

// Without the last two, Python would refuse it in a subinterpreter, and turn the GIL back on.
PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(Execute)},
#if PY_VERSION_HEX >= 0x030C0000
                            {Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED},
#endif
#if PY_VERSION_HEX >= 0x030D0000
                            {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
                            {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "sitecustomize", nullptr, 0, nullptr, slots, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit_sitecustomize() { return PyModuleDef_Init(&definition); }
