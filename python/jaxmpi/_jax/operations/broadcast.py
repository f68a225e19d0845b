"""lax.pbroadcast, as a sum of the source's bits and the others' zeros."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax import internals
from jaxmpi._jax.operations import bits


def install() -> None:
    for name in ("pbroadcast_p", "pbroadcast_dynamic_p"):
        internals.lower_on_cpu(name, internals.rule_of(_broadcast))


def _broadcast(array: jax.Array, source: int | jax.Array, *, axis_name: Any) -> Any:
    size = lax.axis_size(axis_name)
    if isinstance(source, int) and not 0 <= source < size:
        raise Error(
            f"pbroadcast has the source {source}, but its axis has {size} devices. Pass one from 0 "
            f"to {size - 1}."
        )
    own = bits.of(array)
    given = jnp.where(lax.axis_index(axis_name) == source, own, jnp.zeros_like(own))
    return bits.restore(lax.psum(given, axis_name), array)
