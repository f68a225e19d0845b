"""Connects jaxmpi to a JAX that has just been imported."""

from collections.abc import Callable
from typing import Any

import jax

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus.options import VENDORS, normalise_setting
from jaxmpi._jax import backend as _backend
from jaxmpi._jax import internals


def install() -> None:
    if name := internals.missing():
        return _refuse_jobs(name)
    _backend.watch_choice()
    internals.register_clusters()
    internals.wrap_initialize(_initialize)
    internals.wrap_cpu_client(_backend.make_cpu_client)
    if not internals.is_patched():
        internals.wrap_plugin_options(_plugin_options)
        internals.wrap_plugin_client(_plugin_client)
    if launchers.detect():
        from jaxmpi._jax import ending as _ending
        from jaxmpi._jax import mesh as _mesh

        _ending.install()
        internals.wrap_make_mesh(_mesh.make_mesh)


def _initialize(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    from jaxmpi._jax import initialize as _initialize

    _initialize.initialize(original, *args, **kwargs)


def _plugin_options(original: Callable[[str], Any], plugin_name: str) -> Any:
    normalise_setting(jax.config, plugin_name)
    return original(plugin_name)


def _plugin_client(original: Callable[..., Any], plugin_name: str, options: Any = None) -> Any:
    # In a distributed job JAX drops the settings of a plugin that has no options of its own.
    return original(plugin_name, {} if options is None and plugin_name in VENDORS else options)


def _refuse_jobs(missing_name: str) -> None:
    """Scripts that need nothing of ours still run on a JAX that we do not know."""
    original = jax.distributed.initialize
    problem = f"jaxmpi does not support jax {jax.__version__}, which lacks {missing_name}"

    def initialize(*args: Any, **kwargs: Any) -> None:
        launcher = launchers.detect()
        chosen = getattr(jax.config, internals.COLLECTIVES, None) == "mpi"
        if chosen or (launcher and not launcher.batch):
            raise Error(f"{problem}. Upgrade jaxmpi, or set JAXMPI_DISABLE=1.")
        if launcher and launcher.rank == 0:
            settings.say(f"using gloo: {problem}")
        original(*args, **kwargs)

    jax.distributed.initialize = initialize
