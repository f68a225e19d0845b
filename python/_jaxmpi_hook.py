"""The hook for `import jax`. Every Python loads this file, so it imports next to nothing.

In an environment's own folder, jaxmpi.pth imports it. On PYTHONPATH our sitecustomize does, which
is built from xla_overlay/module/sitecustomize.cc.

PYTEST_DONT_REWRITE: it is loaded before pytest, which would warn of that in every run.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_have_run: set[str | None] = set()


class Finder:
    """Lets jaxmpi see JAX being imported. The other finders still do the finding."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "jax" and not name.startswith("jaxlib."):
            return None
        try:
            from jaxmpi._jax import autoload
        except ModuleNotFoundError as error:
            if error.name != "jaxmpi":
                raise
            return None  # pip's isolated builds read .pth files, and then hide their packages.
        return autoload.Finder().find_spec(name, path)


def run_next_sitecustomize(ours: "ModuleType") -> None:
    """Python imports only the first sitecustomize on its path, so ours runs the one it hides."""
    from importlib import machinery

    own_folder = os.path.dirname(os.path.abspath(str(ours.__file__)))
    folders = [os.path.abspath(entry) for entry in sys.path]
    for folder in folders[folders.index(own_folder) :]:
        spec = machinery.PathFinder.find_spec("sitecustomize", [folder])
        if spec and os.path.basename(str(spec.origin)) == os.path.basename(str(ours.__file__)):
            # This is ours, or another installation's. A plain one may lie beside it.
            plain = (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES)
            spec = machinery.FileFinder(folder, plain).find_spec("sitecustomize")
        # One that has run may import the next in turn, and find ours again.
        if spec and spec.loader and spec.origin not in _have_run:
            from importlib.util import module_from_spec

            _have_run.add(spec.origin)
            sys.modules["sitecustomize"] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return


if "jax" not in sys.modules:
    sys.meta_path.insert(0, Finder())
