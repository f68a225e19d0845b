"""What jaxmpi's sitecustomize does. xla_overlay/module/sitecustomize.cc says why there is one."""

import os
import sys
from importlib import machinery

import _jaxmpi_hook  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_have_run: set[str | None] = set()


def run_next(ours: "ModuleType") -> None:
    """Python imports only the first sitecustomize on its path, so ours runs the one it hides."""
    try:
        if (spec := _find_next(os.path.abspath(str(ours.__file__)))) and spec.loader:
            from importlib.util import module_from_spec

            _have_run.add(spec.origin)
            sys.modules["sitecustomize"] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
    finally:
        sys.modules.pop(__name__, None)  # A script that never imports JAX keeps only the hook.


def _find_next(own_path: str) -> machinery.ModuleSpec | None:
    own_folder, own_name = os.path.split(own_path)
    folders = [os.path.abspath(entry) for entry in sys.path]
    for folder in folders[folders.index(own_folder) :]:
        spec = machinery.PathFinder.find_spec("sitecustomize", [folder])
        if spec and os.path.basename(str(spec.origin)) == own_name:
            # This is ours, or another installation's. A plain one may lie beside it.
            plain = (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES)
            spec = machinery.FileFinder(folder, plain).find_spec("sitecustomize")
        # One that has run may import the next in turn, and so come back here.
        if spec and spec.loader and spec.origin not in _have_run:
            return spec
    return None
