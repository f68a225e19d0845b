"""On a JAX that jaxmpi cannot work with, scripts run as they would without it, or learn why not."""

import inspect
from collections.abc import Callable
from typing import Any

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax import changes


def stand_aside(problem: str, remedy: str, *, refuses_mpi: bool) -> None:
    """With `refuses_mpi`, a job that should run over MPI is an error."""

    def initialize(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        import jax

        launcher = launchers.detect()
        in_config = jax.config.values.get("jax_cpu_collectives_implementation")
        chosen = "mpi" if in_config == "mpi" else settings.collectives_variable()
        expects_mpi = chosen == "mpi" or (chosen is None and launcher and not launcher.batch)
        if refuses_mpi and expects_mpi:
            raise Error(f"{problem}. {remedy}, or set JAXMPI_DISABLE=1.")
        message = f"{problem}, so JAX runs without jaxmpi. {remedy}."
        process = launcher.rank if launcher else _process_id(original, *args, **kwargs)
        if process == 0 and (chosen == "mpi" or (launcher and chosen is None)):
            settings.say(message)
        try:
            original(*args, **kwargs)
        except Exception as error:
            if launcher:
                error.add_note(f"jaxmpi: {message}")
            raise

    changes.INITIALIZE.wrap(initialize)


def _process_id(initialize: Callable[..., None], *args: Any, **kwargs: Any) -> object:
    return inspect.signature(initialize).bind(*args, **kwargs).arguments.get("process_id")


def fail_later(error: Exception) -> None:
    """A fault of ours at `import jax` concerns only the scripts that call initialize()."""

    def initialize(*_: Any, **__: Any) -> None:
        if isinstance(error, Error):
            raise error
        raise Error(
            f"jaxmpi could not load ({type(error).__name__}: {error}). Install it again, or set "
            "JAXMPI_DISABLE=1."
        ) from error

    changes.INITIALIZE.wrap(initialize)
