"""Makes an operation of each change of sharding for which XLA might replicate the array.

In `x + x.T` on a mesh of two axes, or where a result is asked for in another sharding, the program
has no step for the change, so no rule would see it. We put in a conversion that changes nothing,
and note on it both shardings. `rules/transition.py` replaces it.
"""

from collections.abc import Iterator

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import dataflow, lowering, resharding, shardy, stablehlo
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.rule import Mesh
from jaxmpi._jax.operations.sharded.selection import Selection
from jaxmpi._jax.operations.sharded.shards import Spec
from jaxmpi._jax.private import mlir


def has_several_axes(mesh: Mesh) -> bool:
    return sum(size > 1 for _, size in mesh.sizes) > 1


def mark(program: Program, chosen: Selection, least_bytes: int) -> bool:
    """Gives whether there are any, among the operations that are not replaced."""
    found = chosen.ours if chosen.taken else chosen.stock
    meshes, count = shardy.meshes_of(program.module), len(program.operations)
    for place, copy in found.operations.items():
        for at, wanted, order in () if chosen.taken_at(place) else _wanted_by(copy):
            given, array = shardy.sharding_of(copy.operands[at]), found.array(copy.operands[at])
            is_large = array and array.axes and array.bytes >= least_bytes
            if (
                not (array and is_large and given and wanted)
                or given.mesh_or_ref != wanted.mesh_or_ref
            ):
                continue
            mesh = meshes[str(wanted.mesh_or_ref)]
            if spec := shardy.spec_of(wanted, mesh, roughly=False):
                spec = tuple(spec[each] for each in order) if order else spec
                with lowering.tracing(mesh):
                    if resharding.needs_exchange_of_tiles(array.shape, array.spec, spec):
                        _insert(program.operations[place], at, mesh, array.spec, spec)
    program.renumber()
    return len(program.operations) > count


def specs_of(transition: ir.Operation, mesh: Mesh) -> list[Spec]:
    """Gives the specs before and after. There are none if it is on another mesh."""
    noted = sdy.TensorShardingPerValueAttr(transition.attributes[stablehlo.TRANSITION])
    both = list(map(sdy.TensorShardingAttr, noted.shardings))
    if ir.FlatSymbolRefAttr(both[0].mesh_or_ref).value != mesh.name:
        return []
    return list(filter(None, (shardy.spec_of(each, mesh, roughly=False) for each in both)))


def _wanted_by(
    operation: ir.Operation,
) -> Iterator[tuple[int, sdy.TensorShardingAttr | None, list[int]]]:
    """Gives an operand's place, its sharding, and its dimensions' order if that is another."""
    name, operands, parent = (
        operation.name,
        range(len(operation.operands)),
        mlir.parent_of(operation),
    )
    shardings: list[sdy.TensorShardingAttr | None] = []
    if name == "func.return":
        shardings = shardy.shardings_of_ends(parent, "res_attrs")
    elif name == stablehlo.SHARD_MAP:
        given = sdy.TensorShardingPerValueAttr(operation.attributes["in_shardings"]).shardings
        shardings = list(map(sdy.TensorShardingAttr, given))
    elif name == "stablehlo.return" and len(parent.results) == len(operands):
        shardings = list(map(shardy.sharding_of, parent.results))
    elif name in (dataflow.LOOP, "stablehlo.reverse", "sdy.reshard", "sdy.sharding_constraint"):
        shardings = list(map(shardy.sharding_of, operation.results))
    elif name == "stablehlo.transpose":
        dims = mlir.numbers(operation, "permutation")
        yield 0, shardy.sharding_of(operation.result), list(map(dims.index, range(len(dims))))
    elif stablehlo.is_elementwise(operation):
        # Where the operands conflict, Shardy may leave the result replicated. We follow the first.
        all = map(shardy.sharding_of, (operation.result, *operation.operands))
        shardings = [max(all, key=lambda each: len(shardy.axes_of(each)))] * len(operands)
    yield from ((at, each, []) for at, each in enumerate(shardings))


def _insert(user: ir.Operation, at: int, mesh: Mesh, *specs: Spec) -> None:
    value = user.operands[at]
    with user.location, ir.InsertionPoint(user):
        step = dialect.ConvertOp(value.type, value).operation
    both = [shardy.sharding_for(mesh, each) for each in specs]
    step.attributes[stablehlo.TRANSITION] = sdy.TensorShardingPerValueAttr.get(both)
    user.operands[at] = step.result
