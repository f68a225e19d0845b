"""Keeps a callback in one branch from replicating the result of the other branch.

JAX puts a callback, and so its result, on a mesh of one device. Shardy propagates nothing between
two meshes, so in

    lax.cond(is_wrong, lambda: jax.pure_callback(fail, like_x), lambda: x)

the result is replicated, and the branch that only hands on `x` gathers it. With a barrier after the
callback, its result belongs to no mesh. The callback's branch then splits that array as `x` is.
"""

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy

from jaxmpi._jax.operations.sharded import dataflow, shardy, stablehlo
from jaxmpi._jax.operations.sharded.agreement import Agreement
from jaxmpi._jax.operations.sharded.comparison import Limits
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.propagation import Propagation
from jaxmpi._jax.operations.sharded.rule import Mesh
from jaxmpi._jax.operations.sharded.selection import Selection
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value
from jaxmpi._jax.programs import OnShards
from jaxmpi._jax.programs.callbacks import runs_on_one_device

_NEITHER_WAY = 0  # Of the directions in which a barrier lets shardings through.


def keep_sharded(module: ir.Module, limits: Limits, *, spans_ranks: bool) -> OnShards | None:
    """Takes StableHLO, and gives an edited copy, or None if no such callback is in the way."""
    calls = mlir.operations(module, "stablehlo.custom_call")
    meshes = list(shardy.meshes_of(module).values())
    if not (meshes and any(_has_large_result(each, limits) for each in calls)):
        return None
    with module.context, ir.Location.unknown():
        program = Program(module)
        found = (each for each in program.operations if _has_large_result(each, limits))
        results = [e for each in filter(_is_in_branch, found) for e in _arrays_of(each)]
        if not results:
            return None
        stock = Propagation(program)
        for each in results:
            _add_barrier(each, meshes[0])
        ours = Propagation(program)
        program.prepare_for_edits()
        agreement = Agreement(program, Selection({}, (), stock, ours)) if spans_ranks else None
        if agreement:
            agreement.add_checks()
        _pin_small_results(program.main, stock, ours, limits)
        program.module.operation.verify()
        return OnShards(program.module, agreement.digest if agreement else 0)


def _has_large_result(operation: ir.Operation, limits: Limits) -> bool:
    """Whether it is a callback that has one."""
    arrays = _arrays_of(operation) if runs_on_one_device(operation) else ()
    return any(stablehlo.bytes_of(each) >= limits.sharded_bytes for each in arrays)


def _arrays_of(callback: ir.Operation) -> list[Value]:
    """Gives its results, without tokens and scalars."""
    return [each for each in callback.results if stablehlo.is_array(each) and each.type.rank]


def _is_in_branch(operation: ir.Operation) -> bool:
    return any(each.name != dataflow.LOOP for each in dataflow.control_flow_around(operation))


def _add_barrier(result: Value, mesh: Mesh) -> None:
    """The array is replicated before it is split, or XLA warns that it has had to do so."""
    direction = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _NEITHER_WAY)
    replicated = [sdy.DimensionShardingAttr.get([], True)] * result.type.rank
    sharding = sdy.TensorShardingAttr.get(ir.FlatSymbolRefAttr.get(mesh.name), replicated)
    # Another callback still gets the array itself, which then need not be gathered again.
    callbacks = list(filter(runs_on_one_device, (each.owner.operation for each in result.uses)))
    maker = mlir.maker_of_result(result)
    with maker.location, ir.InsertionPoint.after(maker):
        constraint = sdy.ShardingConstraintOp(result, sharding)
        barrier = sdy.PropagationBarrierOp(constraint.result, direction)
    result.replace_all_uses_except(barrier.result, [constraint.operation, *callbacks])


def _pin_small_results(
    main: ir.Operation, stock: Propagation, ours: Propagation, limits: Limits
) -> None:
    """They come back as in stock JAX, where one rank can read them. Large ones stay sharded."""
    own = shardy.shardings_of_ends(main, "res_attrs")
    before = mlir.items(main, "res_attrs") if own else []
    shardy.pin_ends(main, stock.main, ours.main)
    results = zip(mlir.returned_by(main.regions[0]), before, strict=True)
    pinned = zip(results, mlir.items(main, "res_attrs"), strict=True)
    main.attributes["res_attrs"] = ir.ArrayAttr.get(
        [free if _is_large(value, limits) else fixed for (value, free), fixed in pinned]
    )


def _is_large(value: Value, limits: Limits) -> bool:
    return stablehlo.is_array(value) and stablehlo.bytes_of(value) > limits.whole_array_bytes
