"""The headers of the python3 on PATH, and of its pybind11."""

_PRINT_FOLDERS = """
import pybind11, sysconfig
print(sysconfig.get_path("include"), pybind11.get_include(), sep="\\n")
"""

_BUILD = """
cc_library(
    name = "python_headers",
    hdrs = glob(["**/*.h"]),
    includes = ["python", "pybind11"],
    visibility = ["//visibility:public"],
)
"""

def _python_headers(ctx):
    found = ctx.execute(["python3", "-c", _PRINT_FOLDERS])
    if found.return_code:
        fail("The python3 on PATH needs pybind11: pip install pybind11.\n" + found.stderr)
    for folder, name in zip(found.stdout.splitlines(), ["python", "pybind11"]):
        ctx.symlink(folder, name)
    ctx.file("BUILD", _BUILD)

python_headers = repository_rule(_python_headers, environ = ["PATH"], local = True)
