"""Has triangular solves read a factor where ScaLAPACK has left it.

    jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a), b)

Replaced one by one, the factorisation would move its result back to shards of rows, for JAX to mask
and transpose it and the solves to read it. Here the solves take the blocks, and only `b` moves.
If nothing else reads the factor, XLA drops its way back.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, lowering, resharding, scalapack, shards, stablehlo
from jaxmpi._jax.operations.sharded.comparison import Estimate
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Site
from jaxmpi._jax.operations.sharded.rules import dense
from jaxmpi._jax.operations.sharded.scalapack import Matrix
from jaxmpi._jax.operations.sharded.shards import Arrays
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

Taken = Mapping[ir.Operation, tuple[Site, Estimate]]  # By their operations.

# LAPACK's letters, for whether a matrix is transposed and whether it is conjugated.
_OPERATORS = {"N": (False, False), "T": (True, False), "C": (True, True)}


class _Solve(NamedTuple):
    site: Site
    factorisation: ir.Operation
    letters: dict[str, str]  # Its options, for the factor as that lies.
    has_succeeded: Value  # The scalar on which JAX makes the factor NaN.
    steps: list[ir.Operation]  # The operations between the two.


class Reuse(NamedTuple):
    factor: Site
    solves: list[_Solve]


def find(taken: Taken) -> Iterator[Reuse]:
    sites = (site for site, _ in taken.values() if stablehlo.kind_of(site.operation) == "trsm")
    solves = list(filter(None, map(_traced_back, sites)))
    for operation in dict.fromkeys(each.factorisation for each in solves):
        factor, estimate = taken.get(operation, (None, None))
        if factor and estimate and estimate.plan.needs_scalapack:
            own = [e for e in solves if e.factorisation == operation and e.site.mesh == factor.mesh]
            with lowering.tracing(factor.mesh):
                pays = own and _pays(Reuse(factor, own), taken)
            if pays:
                yield Reuse(factor, own)


def _traced_back(site: Site) -> _Solve | None:
    """Finds the factorisation whose result a solve reads.

    It looks through what JAX puts between: a conjugation, a transposition and masks, in that order.
    """
    letters, (matrix, _) = stablehlo.letters_of(site.operation), site.operation.operands
    is_transposed, is_conjugated = _OPERATORS[letters["trans_x"]]
    is_lower, steps = letters["uplo"] == "L", []
    if conjugation := _conjugation(matrix):
        matrix, is_conjugated = conjugation[-1].operands[0], not is_conjugated
        steps += conjugation
    transpose = mlir.made_by(matrix, "stablehlo.transpose")
    if transpose and mlir.numbers(transpose, "permutation") == (1, 0):
        matrix, is_transposed, is_lower = transpose.operands[0], not is_transposed, not is_lower
        steps.append(transpose)
    select = mlir.made_by(matrix, "stablehlo.select")
    if select and is_lower and _is_lower_triangle(select.operands[0]):
        steps.append(select)
        select = mlir.made_by(select.operands[1], "stablehlo.select")
    if not select or not (factorisation := mlir.maker_of(select.operands[1])):
        return None
    flag, filling = _scalar_in(select.operands[0]), _constant_in(select.operands[2])
    is_conjugated = is_transposed if site.operands[0].dtype.kind != "c" else is_conjugated
    how = [name for name, each in _OPERATORS.items() if each == (is_transposed, is_conjugated)]
    is_factor = stablehlo.kind_of(factorisation) in ("potrf", "getrf")
    is_beside = mlir.parent_of(factorisation) == mlir.parent_of(site.operation)
    if not (is_factor and is_beside and how and flag is not None and _is_nan(filling)):
        return None
    letters |= {"uplo": "L" if is_lower else "U", "trans_x": how[0]}
    return _Solve(site, factorisation, letters, flag, [*steps, select])


def _conjugation(value: Value) -> list[ir.Operation]:
    """Its operations, of which the last takes the array. None if it is no conjugate."""
    if not (joined := mlir.made_by(value, "stablehlo.complex")):
        return []
    real = mlir.made_by(joined.operands[0], "stablehlo.real")
    negation = mlir.made_by(joined.operands[1], "stablehlo.negate")
    imaginary = negation and mlir.made_by(negation.operands[0], "stablehlo.imag")
    if real and negation and imaginary and real.operands[0] == imaginary.operands[0]:
        return [joined, negation, imaginary, real]
    return []


def _is_lower_triangle(mask: Value) -> bool:
    """Recognises the mask as jnp.tril writes it: `row + 0 >= column`."""
    compare = mlir.made_by(mask, "stablehlo.compare")
    if not compare or "GE" not in str(compare.attributes["comparison_direction"]):
        return False
    rows, columns = compare.operands
    if (add := mlir.made_by(rows, "stablehlo.add")) and (shift := _constant_in(add.operands[1])):
        rows = add.operands[0] if mlir.only_value_of(shift) is False else rows
    iotas = (mlir.made_by(each, "stablehlo.iota") for each in (rows, columns))
    return [each and mlir.number(each, "iota_dimension") for each in iotas] == [0, 1]


def _scalar_in(array: Value) -> Value | None:
    """Gives the scalar that the array repeats, or None."""
    while broadcast := mlir.made_by(array, "stablehlo.broadcast_in_dim"):
        array = broadcast.operands[0]
    return None if array.type.rank else array


def _constant_in(array: Value) -> ir.Operation | None:
    scalar = _scalar_in(array)
    return None if scalar is None else mlir.made_by(scalar, "stablehlo.constant")


def _is_nan(constant: ir.Operation | None) -> bool:
    """MLIR prints JAX's NaN by its bits, in either precision."""
    text = str(stablehlo.signature_of(constant)) if constant else ""
    return "0x7FC00000" in text or "0x7FF8000000000000" in text


def _pays(reuse: Reuse, taken: Taken) -> bool:
    matrix, solves = _matrix_of(reuse.factor), [each.site for each in reuse.solves]
    steps = {step for each in reuse.solves for step in each.steps}
    values = [reuse.factor.operation.results[0], *(each.result for each in steps)]
    users = [use for each in values for use in each.uses if use.owner.operation not in steps]
    saved = sum((taken[each.operation][1].ours for each in solves), costs.Cost())
    saved += (len(users) == len(solves)) * matrix.cost_of_move
    added = costs.Cost()
    for site in solves:
        other = Matrix(site.operands[1], matrix.order)
        if not other.fits:
            return False
        arrays = [site.operands[1], *site.results]
        added += resharding.cost_of_all(arrays, [other.spec] * 2)
        added += dense.cost_of_solving(site, matrix, other)
    return all(added.seconds(each) <= saved.seconds(each) for each in (costs.NODE, costs.NETWORK))


def _matrix_of(factor: Site) -> Matrix:
    return Matrix(factor.operands[0], factor.operands[0].shape[0])


def apply(module: ir.Module, reuse: Reuse) -> None:
    """Each solve hands the blocks on to the next, so that XLA need not copy them for it."""
    with lowering.tracing(reuse.factor.mesh):
        matrix = _matrix_of(reuse.factor)
        columns, rows = matrix.local_shape
        shape = columns * shards.devices(matrix.grid.axes), rows
        others = [Matrix(each.site.operands[1], matrix.order) for each in reuse.solves]
        plan = dense.plan_for_factors(reuse.factor, gives_blocks=True)
    blocks = Array(shape, reuse.factor.operands[0].dtype, (matrix.grid.axes, ()))
    flag = Array((), np.dtype(bool), ())
    site = reuse.factor._replace(results=(*reuse.factor.results, blocks))
    *made, value = _call(module, site, plan, list(site.operation.operands))
    replacements = [(site.operation, made)]
    for solve, other in zip(reuse.solves, others, strict=True):
        site = solve.site._replace(
            operands=(blocks, solve.site.operands[1], flag), results=(*solve.site.results, blocks)
        )
        body = functools.partial(_solve, solve, matrix, other)
        specs = [blocks.spec, other.spec, ()], [other.spec, blocks.spec]
        plan = Plan(f"ScaLAPACK with {solve.letters}", body, *specs, costs.Cost())
        given = [value, site.operation.operands[1], solve.has_succeeded]
        *made, value = _call(module, site, plan, given)
        replacements.append((site.operation, made))
    for operation, made in replacements:
        mlir.replace(operation, made)


def _call(module: ir.Module, site: Site, plan: Plan, operands: list[Value]) -> Sequence[Value]:
    text = lowering.replacement(site, plan)
    with site.operation.location, ir.InsertionPoint(site.operation):
        return stablehlo.add_call(module, text, site.mesh.name, operands)


def _solve(solve: _Solve, matrix: Matrix, other: Matrix, *arrays: jax.Array) -> Arrays:
    blocks, shard, has_succeeded = arrays
    given = [blocks, other.move.there(shard)]
    blocks, made, _ = scalapack.call(
        "trsm", solve.site, matrix, other, given, letters=solve.letters
    )
    nan = complex(jnp.nan, jnp.nan) if made.dtype.kind == "c" else jnp.nan
    return jnp.where(has_succeeded, other.move.back(made), nan), blocks
