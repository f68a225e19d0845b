"""What happens while JAX is being imported. Only `jaxmpi run --initialize` may make that fail."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any

from jaxmpi._bootstrap import settings
from jaxmpi._jax import unsupported
from jaxmpi._jax.private import releases, trampoline
from jaxmpi._jax.start import run_request

_faults: list[Exception] = []


@contextlib.contextmanager
def _keeping_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _faults.append(error)


def _is_disabled() -> bool:
    with _keeping_faults():
        return settings.disabled()
    return False


def install() -> None:
    """In place of the finder that _jaxmpi_hook installs."""
    if "jax" not in sys.modules:
        sys.meta_path.insert(0, Finder())
    elif hasattr(sys.modules["jax"], "distributed"):
        activate()


def _other_finders() -> list[Any]:
    return [
        each for each in sys.meta_path if type(each).__module__ not in (__name__, "_jaxmpi_hook")
    ]


class Finder:
    """Sees JAX being imported. The other finders still do the finding."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if (name != "jax" and not name.startswith("jaxlib.")) or _is_disabled():
            return None
        others = (each for each in _other_finders() if hasattr(each, "find_spec"))
        spec: ModuleSpec | None = next(
            filter(None, (each.find_spec(name, path) for each in others)), None
        )
        if spec is None or spec.loader is None:
            return spec
        if name == "jax":
            spec.loader = _ThenActivate(spec.loader)  # type: ignore[assignment]
        elif type(spec.loader) is ExtensionFileLoader:
            spec.loader = _JaxlibLoader(spec.loader.name, spec.loader.path)
        return spec


@functools.cache
def activate() -> None:
    if _is_disabled():
        return
    if not _faults:
        with _keeping_faults():
            _integrate()
    if _faults:
        with contextlib.suppress(AttributeError, ImportError):  # Some other package named jax.
            unsupported.fail_later(_faults[0])


def _integrate() -> None:
    version = sys.modules["jax"].__version__
    if problem := releases.age_problem(version):
        return unsupported.stand_aside(problem, "Upgrade jax", refuses_mpi=False)
    from jaxmpi._jax import integration
    from jaxmpi._jax.private import names

    if name := names.missing():
        problem = f"jaxmpi does not support jax {version}, which lacks {name}"
        return unsupported.stand_aside(problem, "Upgrade jaxmpi", refuses_mpi=True)
    integration.install()


class _JaxlibLoader(ExtensionFileLoader):
    """Any of jaxlib's extensions may be the one that loads MPItrampoline."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        spec.loader = ExtensionFileLoader(self.name, self.path)
        with contextlib.ExitStack() as stack:
            with _keeping_faults():
                if releases.SUPPORTED.include(sys.modules["jaxlib"].__version__):
                    stack.enter_context(trampoline.while_jaxlib_loads())
            return super().create_module(spec)


class _ThenActivate:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        sys.meta_path[:] = _other_finders()
        activate()
        if run_request.has_initialized():
            module.distributed.initialize()
