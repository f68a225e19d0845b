"""lax.pbroadcast.

With a traced source, and in a program that is not rewritten, it is a sum of the source's bits and
the others' zeros.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.operations import bits
from jaxmpi._jax.private import lowering
from jaxmpi._jax.private.mlir import Value
from jaxmpi._jax.private.protocols import AxisName, Client, LoweringContext

# An all-reduce whose array starts so ends the job, with the rest as the cause. A callback would
# keep the program out of the cache.
_ERROR_MARK = b"jaxmpi error 1\xff"


_rewriting: "weakref.WeakSet[Client]" = weakref.WeakSet()


def install(client: Client, rewrites: bool) -> None:
    if rewrites:
        _rewriting.add(client)
    for name in ("pbroadcast_p", "pbroadcast_dynamic_p"):
        lowering.lower_on_cpu(name, _lower)


def _lower(context: LoweringContext, *arrays: Value, **parameters: object) -> Sequence[Value]:
    broadcast = functools.partial(_broadcast, lowering.lowered_for(context) in _rewriting)
    return lowering.rule_of(broadcast)(context, *arrays, **parameters)


def _broadcast(
    is_rewritten: bool, array: jax.Array, source: int | jax.Array, *, axis_name: AxisName
) -> jax.Array:
    size = lax.axis_size(axis_name)
    remedy = f"but its axis has {size} devices. Pass one from 0 to {size - 1}"
    if isinstance(source, int) and not 0 <= source < size:
        raise Error(f"pbroadcast has the source {source}, {remedy}.")
    own, is_source = bits.of(array), lax.axis_index(axis_name) == source
    # XLA cannot split its own broadcast along axes that a shard_map leaves out.
    mesh = jax.sharding.get_abstract_mesh()
    is_direct = (
        is_rewritten and size > 1 and own.size and not (mesh.explicit_axes or mesh.auto_axes)
    )
    if is_direct and isinstance(source, int):
        sent = lowering.as_on_accelerators(
            "pbroadcast", own, like=0, axis_name=axis_name, source=source
        )
        return bits.restore(sent, array)
    received = lax.psum(jnp.where(is_source, own, jnp.zeros_like(own)), axis_name)
    if not isinstance(source, int):
        cause = f"pbroadcast has a source that is out of range, {remedy}, the same on all of them"
        is_right = lax.psum(is_source.astype(jnp.int32), axis_name) == 1
        failure = lax.cond(is_right, lambda: jnp.uint8(0), lambda: _fail(cause, axis_name))
        received |= failure.astype(received.dtype)
    return bits.restore(received, array)


def _fail(cause: str, axis_name: AxisName) -> jax.Array:
    def fail() -> NoReturn:
        raise Error(cause)

    if lax.axis_size(axis_name) == 1:  # XLA would drop the all-reduce.
        result: jax.Array = jax.pure_callback(fail, jax.ShapeDtypeStruct((), jnp.uint8))
        return result
    text = np.frombuffer(_ERROR_MARK + cause.encode(), np.uint8)
    axes = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    return lowering.product_over(jnp.asarray(text), axes, None)[0]
