"""The hook for `import jax`. Every Python loads this file, so it imports nothing.

In an environment's own folder jaxmpi.pth imports it, and on PYTHONPATH our sitecustomize does.

PYTEST_DONT_REWRITE: it is loaded before pytest, which would warn of that in every run.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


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


if "jax" not in sys.modules:
    sys.meta_path.insert(0, Finder())
