"""Compiles the patched files of XLA against its own headers, without Bazel or a network."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMPILER = os.environ.get("CXX", "clang++-19")  # GCC refuses some of XLA's headers.
# What the test of the communicator needs, besides the patched files.
LINKED = """
    backends/cpu/collectives/cpu_clique_key core/collectives/clique_key core/collectives/collectives
    primitive_util status_macros util future tsl/concurrency/async_value tsl/concurrency/future
    tsl/concurrency/async_value_ref tsl/platform/default/logging ../third_party/tsl/tsl/platform/abi
""".split()  # noqa: SIM905


def run(*command: object, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    words = list(map(str, command))
    done = subprocess.run(
        words, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


class Compiler:
    def __init__(self, xla: Path, headers: Path, trampoline: Path | None, work: Path) -> None:
        self.xla, self.headers, self.work = xla, headers, work
        self.trampoline = trampoline and self._generate_trampoline(trampoline)
        if self.trampoline:
            mpi = [self.trampoline / name for name in ("include", "mpiabi", "src")]
        else:
            mpi = list(Path("/usr/include").glob("*/mpich"))
        folders = [xla, xla / "third_party/tsl", work, headers / "include"]
        folders += [headers / "include/eigen3", *mpi]
        self.includes = [f"-isystem{folder}" for folder in folders]

    def _generate_trampoline(self, checkout: Path) -> Path:
        """As XLA's mpitrampoline.BUILD does, from which the settings are read."""
        tree = Path(shutil.copytree(checkout, self.work / "trampoline"))
        recipe = self.xla / "third_party/mpitrampoline"
        run("patch", "-p1", "-i", recipe / "gen.patch", cwd=tree)
        for kind in ("decl", "defn", "init"):
            outputs = [f"include/mpi_{kind}_{part}_c.h" for part in ("constants", "functions")]
            run(sys.executable, f"gen/gen_{kind}.py", *outputs, cwd=tree)
        build = (recipe / "mpitrampoline.BUILD").read_text()
        values = dict(re.findall(r'"(@\w+@)": "(.*)"', build))
        version = re.findall(r"MPItrampoline VERSION (\S+)", (tree / "CMakeLists.txt").read_text())
        parts = zip(
            ("", "_MAJOR", "_MINOR", "_PATCH"), version + version[0].split("."), strict=True
        )
        values |= {f"@PROJECT_VERSION{part}@": value for part, value in parts}
        for name in ("include/mpi_version.h", "src/mpi_defaults.h"):
            template = (tree / f"{name}.in").read_text()
            (tree / name).write_text(re.sub(r"@\w+@", lambda key: values[key[0]], template))
        return tree

    def _generate_protos(self, sources: list[Path]) -> None:
        """Those that the sources include, and those that these import."""
        done: set[str] = set()
        while True:
            listed = run(COMPILER, "-std=c++17", "-M", "-MG", *self.includes, *sources)
            wanted = set(re.findall(r"(?<!\S)(xla/\S+)\.pb\.h", listed)) - done
            if not wanted:
                return
            protos = [f"{name}.proto" for name in wanted]
            folders = [f"-I{self.xla}", f"-I{self.headers}/include"]
            run(self.headers / "bin/protoc", *folders, f"--cpp_out={self.work}", *protos)
            done |= wanted

    def _compile(self, source: Path) -> Path:
        target = self.work / f"{'_'.join(source.parts[-3:])}.o"
        options = ["-std=c++17", "-O1", "-DNDEBUG", "-ffunction-sections", "-fdata-sections"]
        run(COMPILER, *options, *self.includes, "-c", source, "-o", target)
        return target

    def compile(self, sources: list[Path]) -> list[Path]:
        self._generate_protos(sources)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(self._compile, sources))

    def link_test(self, objects: list[Path]) -> Path:
        assert self.trampoline
        sources = [self.xla / f"xla/{name}.cc" for name in LINKED]
        objects = objects + self.compile([path for path in sources if path.exists()])
        objects += self.compile([self.work / "xla/xla_data.pb.cc"])
        objects.append(self.work / "trampoline.o")
        run("gcc", *self.includes, "-c", self.trampoline / "src/mpi.c", "-o", objects[-1])
        folder, test = self.headers / "lib", self.work / "mpi_communicator_test"
        libraries = [*folder.glob("libabsl_*.so"), "-lprotobuf", "-lgmock", "-lgtest_main"]
        linking = [f"-L{folder}", f"-Wl,-rpath,{folder},--gc-sections,--as-needed"]
        run(COMPILER, *objects, *linking, *libraries, "-lgtest", "-o", test)
        return test
