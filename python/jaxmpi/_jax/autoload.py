"""What happens while JAX is being imported."""

import functools
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any

from jaxmpi._bootstrap import settings
from jaxmpi._jax import trampoline as _trampoline


def find_spec(hook: object, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    if settings.disabled():
        return None
    others = [finder for finder in sys.meta_path if finder is not hook]
    specs = (finder.find_spec(name, path) for finder in others if hasattr(finder, "find_spec"))
    spec = next((spec for spec in specs if spec), None)
    if spec is None or spec.loader is None:
        return spec
    if name == "jax":
        spec.loader = _ThenActivate(spec.loader, hook)  # type: ignore[assignment]
    elif type(spec.loader) is ExtensionFileLoader:
        spec.loader = _JaxlibLoader(spec.loader.name, spec.loader.path)
    return spec


@functools.cache
def activate() -> None:
    if not settings.disabled():
        from jaxmpi._jax import integration as _integration

        _integration.install()


class _JaxlibLoader(ExtensionFileLoader):
    """Any of jaxlib's extensions may be the one that loads MPItrampoline."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        with _trampoline.while_jaxlib_loads():
            return super().create_module(spec)


class _ThenActivate:
    def __init__(self, loader: Any, hook: Any) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self._hook in sys.meta_path:
            sys.meta_path.remove(self._hook)
        activate()
