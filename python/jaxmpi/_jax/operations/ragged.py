"""lax.ragged_all_to_all.

In a program that is not rewritten, it is an all-reduce that xla_overlay/attach/packed_ragged.h
recognises. That is a product, as XLA simplifies sums, maxima and minima.
"""

import functools
import math
import weakref
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.operations import bits
from jaxmpi._jax.private import contexts, lowering, releases
from jaxmpi._jax.private.mlir import Value
from jaxmpi._jax.private.protocols import AxisName, Client, LoweringContext

Array = np.ndarray

_MARK = b"jaxmpi ragged 1\xff"
# By XLA, which widens some types. Turning others into bits costs a copy.
_LEFT_ALONE = [np.dtype(each) for each in ("i4", "i8", "f4", "f8", "c8", "c16")]

# Whether it rewrites programs, for each client.
_clients: "weakref.WeakKeyDictionary[Client, bool]" = weakref.WeakKeyDictionary()


def install(client: Client, rewrites: bool) -> None:
    _clients[client] = rewrites
    lowering.lower_on_cpu("ragged_all_to_all_p", _lower)


def is_served(client: Client) -> bool:
    return client in _clients


class NeedsMpi:
    """Serialized with an executable, by this name. Another backend would multiply the pieces."""

    def __reduce__(self) -> tuple[Callable[[], "NeedsMpi"], tuple[()]]:
        return check_backend, ()


def check_backend() -> NeedsMpi:
    if not _clients:
        raise Error("this executable has a ragged_all_to_all. Load it in a job over MPI.")
    return NeedsMpi()


def _lower(context: LoweringContext, *arrays: Value, **parameters: object) -> Sequence[Value]:
    client = lowering.lowered_for(context)
    if client is None or client not in _clients:
        return lowering.lower_ragged_as_jax_does(context, *arrays, **parameters)
    lowering.keep_with_executable(context, NeedsMpi())
    with contexts.using_x64(True):
        return lowering.rule_of(functools.partial(_exchange, _clients[client]))(
            context, *arrays, **parameters
        )


def _exchange(
    is_rewritten: bool,
    operand: jax.Array,
    output: jax.Array,
    *tables: jax.Array,
    axis_name: AxisName,
    axis_index_groups: lowering.Groups | None,
) -> jax.Array:
    sizes = set(map(len, axis_index_groups)) if axis_index_groups else {lax.axis_size(axis_name)}
    _check(operand, output, tables, sizes)
    as_they_are = is_rewritten and sizes != {1} and operand.dtype in _LEFT_ALONE
    given, blank = (
        _replicated(each if as_they_are else bits.of(each)) for each in (operand, output)
    )
    numbers = jnp.stack([_replicated(table).astype(jnp.int64) for table in tables])
    if sizes == {1}:  # XLA would drop the all-reduce.
        packed = lax.bitcast_convert_type(numbers, jnp.uint32)
        return bits.restore(_within_one_device(given, blank, packed), output)
    if is_rewritten:
        groups = axis_index_groups and tuple(map(tuple, axis_index_groups))
        arrays, axes = (
            (given, blank, *numbers),
            {"axis_name": axis_name, "axis_index_groups": groups},
        )
        result = lowering.as_on_accelerators("ragged_all_to_all", *arrays, like=1, **axes)
        return _replicated(result) if as_they_are else bits.restore(_replicated(result), output)

    row_bytes = math.prod(blank.shape[1:]) * blank.dtype.itemsize
    header = _MARK + np.array([len(tables[0]), row_bytes, len(given), len(blank)], "u8").tobytes()
    parts = np.frombuffer(header, blank.dtype), lax.bitcast_convert_type(numbers, blank.dtype)
    packed = _replicated(jnp.concatenate([part.ravel() for part in (*parts, given, blank)]))
    packed = _replicated(lowering.product_over(packed, axis_name, axis_index_groups))
    return bits.restore(packed[packed.size - blank.size :].reshape(blank.shape), output)


def _check(
    operand: jax.Array, output: jax.Array, tables: Sequence[jax.Array], sizes: set[int]
) -> None:
    rows = [f"{each.dtype}{list(each.shape[1:])}" for each in (operand, output)]
    if rows[0] != rows[1] or not (operand.ndim and output.ndim):
        raise Error(
            f"ragged_all_to_all has an operand with rows of {rows[0]}, and an output with rows of "
            f"{rows[1]}. Pass two arrays that differ only in their number of rows."
        )
    lengths = list(map(len, tables))
    if len(sizes) > 1 or len(set(lengths)) > 1 or lengths[0] % min(sizes):
        raise Error(
            f"ragged_all_to_all has offsets and sizes of the lengths {lengths}, for groups of "
            f"{sorted(sizes)} devices. All groups need one size, and all four a multiple of it."
        )


def _replicated(array: jax.Array) -> jax.Array:
    """It must not be split along the axes that a shard_map leaves out."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.explicit_axes or mesh.auto_axes:
        if not releases.LATE_CONSTRAINTS.include(jax.__version__):
            raise Error(
                f"before jax {releases.LATE_CONSTRAINTS.first}, ragged_all_to_all on CPUs needs a "
                "shard_map over all axes of its mesh. Leave axis_names out, or upgrade jax."
            )
        replicated = NamedSharding(mesh, PartitionSpec())
        if mesh.explicit_axes:
            array = jax.sharding.reshard(array, replicated)
        if mesh.auto_axes:
            array = lax.with_sharding_constraint(array, replicated)
    return array


def _within_one_device(operand: jax.Array, output: jax.Array, numbers: jax.Array) -> jax.Array:
    """A callback, so that bad offsets are an error. It may run where JAX has no 64-bit types."""
    narrow = functools.partial(lax.bitcast_convert_type, new_dtype=jnp.uint8)
    blank = narrow(output)
    result = jax.ShapeDtypeStruct(blank.shape, blank.dtype)
    copied = jax.pure_callback(_copy_pieces, result, narrow(operand), blank, numbers)
    return lax.bitcast_convert_type(copied, output.dtype)


def _copy_pieces(operand: Array, output: Array, numbers: Array) -> Array:
    operand, output = np.asarray(operand), np.array(output)
    for start, size, place, due in np.array(numbers).view(np.int64)[..., 0].T.tolist():
        fits = 0 <= start <= len(operand) - size and 0 <= place <= len(output) - size
        if size != due or size < 0 or (size and not fits):
            raise Error(
                f"ragged_all_to_all is out of bounds, or its sizes disagree: {size} rows go from "
                f"row {start} of {len(operand)} to row {place} of {len(output)}, where {due} are "
                "due. Correct the offsets and sizes."
            )
        output[place : place + size] = operand[start : start + size]
    return output
