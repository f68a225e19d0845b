"""Under jax_debug_nans, JAX runs a function again, one operation at a time, to find the culprit.

A rank cannot do that alone if the function has collectives, and the others may have no NaN.
"""

import functools
from collections.abc import Callable

from jaxmpi import _native
from jaxmpi._jax import changes
from jaxmpi._jax.private import dispatch

_names: dict[int, str] = {}  # By code.


def forbid_second_run(code: int, name: str) -> None:
    _names[code] = name
    _install()


@functools.cache
def _install() -> None:
    changes.CHECK_NANS.wrap(_check)


def _check(original: Callable[..., None], /, *args: object) -> None:
    try:
        original(*args)
    except dispatch.nan_found() as found:
        if not (name := _names.get(_native.code_being_run())):
            raise
        error = FloatingPointError(f"invalid value ({found.ty}) encountered in {name}")
        error.add_note("To find the operation, run all ranks with JAX_DISABLE_JIT=1 as well.")
        raise error from None
