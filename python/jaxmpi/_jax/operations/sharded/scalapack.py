"""What the rules share that call ScaLAPACK: its operands, the call itself, and its cost."""

import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.compiler.hlo.graph import SCALAPACK
from jaxmpi._jax.operations.sharded import costs, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.cyclic import Grid, Move
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Site
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes, Spec

LEAST_SHARE = 64
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
# In the order of xla_overlay/linalg/problem.h. An SVD has LAPACK's letter for the vectors it gives.
_ROUTINES = ("potrf", "getrf", "evd", "trsm", "geqrf", "orgqr", "svd N", "svd S", "svd A")
_MOST_ELEMENTS = 1 << 29  # Of a device. eigh's workspace has 32-bit indices.
_WAITING = 1.2  # Devices wait for each other, so all together work this many times as long as one.


class Matrix:
    """An operand or a result, and the way of its shards to ScaLAPACK and back.

    `order` sets the size of the blocks, so it is the same for all matrices of a call.
    """

    def __init__(self, array: Array, order: int) -> None:
        axes, dim = _all_axes(), int(bool(array.spec[1] and not array.spec[0]))
        self.shape, self.order, self.grid = array.shape, order, Grid.for_matrix(order, axes)
        self.spec: Spec = shards.with_entry([(), ()], dim, axes)
        self.move = Move(self.grid, array.shape, dim)
        # Of a device's blocks, which lie by columns.
        self.local_shape = self.grid.length(self.shape[1], 1), self.grid.length(self.shape[0], 0)
        self.bytes = math.prod(self.local_shape) * array.dtype.itemsize
        self.fits = math.prod(self.local_shape) < _MOST_ELEMENTS

    @property
    def cost_of_move(self) -> Cost:
        exchange = costs.all_to_all(self.bytes, shards.devices(self.grid.axes))
        return exchange + costs.transpose(self.bytes).holding(self.bytes)


def _all_axes() -> Axes:
    return tuple(name for name, size in jax.sharding.get_abstract_mesh().shape.items() if size > 1)


def call(
    routine: str,
    site: Site,
    matrix: Matrix,
    other: Matrix,
    arrays: Sequence[jax.Array],
    made: Sequence[tuple[tuple[int, ...], jax.typing.DTypeLike]] = (),
    letters: dict[str, str] | None = None,
) -> Arrays:
    """Gives the arrays, which are overwritten, then those that are made, and a status.

    That is negative if the matrix is not finite. JAX then makes the results NaN.
    `other` is the right-hand side, V* for an SVD, and else the matrix again.
    `letters` take the place of the operation's options.
    """
    grid, letters = matrix.grid, letters or stablehlo.letters_of(site.operation)
    letter, shape = (
        LETTERS[site.operands[0].dtype.name],
        (other if routine == "trsm" else matrix).shape,
    )
    problem = [_ROUTINES.index(routine), ord(letter), *grid.shape, grid.block]
    problem += [matrix.order, matrix.local_shape[1], *shape, other.local_shape[1]]
    problem += [ord(letters.get(name, " ")) for name in ("side", "uplo", "trans_x", "diag")]
    shapes = [*((each.shape, each.dtype) for each in arrays), *made, ((), np.int32)]
    *results, status = jax.ffi.ffi_call(
        SCALAPACK,
        [jax.ShapeDtypeStruct(*each) for each in shapes],
        input_output_aliases={at: at for at in range(len(arrays))},
    )(*arrays, arrays=np.array(problem, np.int64))
    return *results, lax.pmax(status, grid.axes)


def cost(work: Cost, matrix: Matrix, messages_each: float) -> Cost:
    """Prices a routine that takes `work` on one device, and awaits so many sums for each column.

    Each block of columns is sent along the grid's rows and columns, while others wait.
    """
    (rows, columns), order = matrix.grid.shape, matrix.order
    messages = 2 * order / matrix.grid.block * math.log2(rows * columns)
    messages += messages_each * order * math.log2(rows)
    panels = Cost(moved=matrix.bytes * (rows + columns - 2) / 2, messages=messages)
    return _WAITING / (rows * columns) * work + panels


def cost_of_reflectors(matrix: Matrix, dtype: np.dtype) -> Cost:
    """One column of the grid makes each block of them, column by column, while the others wait."""
    rows = (matrix.shape[0] - matrix.order / 2) / matrix.grid.shape[0]
    flops = 4 * costs.flops(3 * rows * matrix.order * matrix.grid.block, dtype)
    return flops.holding(matrix.grid.block * sum(matrix.local_shape) * dtype.itemsize)


def is_one_matrix(call: ir.Operation) -> bool:
    """ScaLAPACK treats a single row or column apart, and those have nothing to factor."""
    shape = call.operands[0].type.shape
    return len(shape) == 2 and min(shape) > 1


def split_rows(sites: Sequence[Site], _: Sequence[Array]) -> Iterator[Constraint]:
    """A matrix such as x.T @ x + shift * eye of a sharded x is then also built in parts."""
    for site in sites:
        rows, columns = site.operands[0].shape
        if rows == columns and not any(each.axes for each in site.arrays):
            yield Constraint(site, (_all_axes(), ()), operand=0)
