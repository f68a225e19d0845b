"""Works out which values of a loop are equal, under some assumptions."""

from collections.abc import Callable, Mapping

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import dataflow, stablehlo
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

Simplified = Value | bool


class Simplifier:
    """A simplified value is True or False if all of its elements are, and else an earlier value.

    A scalar stands for any array that repeats it. `assumed` gives some values their replacements.
    """

    def __init__(self, assumed: Mapping[Value, Simplified]) -> None:
        self._assumed = assumed
        self._simplified: dict[Value, Simplified] = {}
        self._equal: dict[tuple[Simplified, Simplified], bool] = {}
        self._rules: dict[str, Callable[[ir.Operation], Simplified | None]] = {
            "stablehlo.and": self._and,
            "stablehlo.broadcast_in_dim": self._broadcast,
            "stablehlo.compare": self._compare,
            "stablehlo.constant": self._constant,
            "stablehlo.convert": self._convert,
            "stablehlo.or": self._or,
            "stablehlo.scatter": self._scatter,
            "stablehlo.select": self._select,
        }

    def simplified(self, value: Simplified) -> Simplified:
        if isinstance(value, bool):
            return value
        if value not in self._simplified:
            found = self._replacement(value)
            self._simplified[value] = value if found is None else self.simplified(found)
        return self._simplified[value]

    def are_equal(self, first: Simplified, second: Simplified) -> bool:
        """False also if that cannot be shown."""
        pair = first, second = self.simplified(first), self.simplified(second)
        if isinstance(first, bool) or isinstance(second, bool):
            return first is second
        if pair not in self._equal:
            self._equal[pair] = first == second or self._are_made_alike(first, second)
        return self._equal[pair]

    def _are_made_alike(self, first: Value, second: Value) -> bool:
        if not (mlir.maker_of(first) and mlir.maker_of(second)):
            return False
        (one, place), (other, other_place) = map(dataflow.origin_of, (first, second))
        if stablehlo.is_elementwise(one) and stablehlo.is_elementwise(other):
            is_same_step = _elementwise_step(one) == _elementwise_step(other)
        else:
            is_same_step = place == other_place and mlir.are_alike(one, other)
        return is_same_step and all(map(self.are_equal, one.operands, other.operands))

    def _replacement(self, value: Value) -> Simplified | None:
        """Gives None if there is none, as each rule does."""
        if value in self._assumed:
            return self._assumed[value]
        maker, at = dataflow.origin_of(value)
        if maker.name != dataflow.LOOP:
            return self._rules[maker.name](maker) if maker.name in self._rules else None
        is_result = mlir.maker_of(value) is not None
        is_unchanged = self.keeps(maker, at) if is_result else is_passed_through(maker, at)
        return maker.operands[at] if is_unchanged else None

    def keeps(self, loop: ir.Operation, at: int) -> bool:
        """Whether a turn leaves that part of the loop's state as it is."""
        body = loop.regions[1]
        return self.are_equal(mlir.returned_by(body)[at], body.blocks[0].arguments[at])

    def _and(self, operation: ir.Operation) -> Simplified | None:
        return self._logical(operation, deciding=False)

    def _or(self, operation: ir.Operation) -> Simplified | None:
        return self._logical(operation, deciding=True)

    def _logical(self, operation: ir.Operation, *, deciding: bool) -> Simplified | None:
        first, second = map(self.simplified, operation.operands)
        if first is deciding or second is deciding:
            return deciding
        return second if isinstance(first, bool) else first if isinstance(second, bool) else None

    def _broadcast(self, operation: ir.Operation) -> Simplified | None:
        """Each element must stay in its row, as the assumptions may be made row by row."""
        dims = mlir.numbers(operation, "broadcast_dimensions")
        source = self.simplified(operation.operands[0])
        if isinstance(source, bool):
            return source if dims == tuple(range(len(dims))) else None
        return None if source.type.rank else source

    def _compare(self, operation: ir.Operation) -> Simplified | None:
        direction = dialect.ComparisonDirectionAttr(operation.attributes["comparison_direction"])
        is_truth = direction.value == "NE" and self.simplified(operation.operands[1]) is False
        return operation.operands[0] if is_truth else None

    def _constant(self, operation: ir.Operation) -> Simplified | None:
        is_boolean = stablehlo.dtype_of(operation.result) == "bool"
        return mlir.only_value_of(operation) if is_boolean else None

    def _convert(self, operation: ir.Operation) -> Simplified | None:
        source = operation.operands[0]
        return source if source.type == operation.result.type else None

    def _select(self, operation: ir.Operation) -> Simplified | None:
        which, if_true, if_false = operation.operands
        if isinstance(known := self.simplified(which), bool):
            return if_true if known else if_false
        return if_true if self.are_equal(if_true, if_false) else None

    def _scatter(self, scatter: ir.Operation) -> Simplified | None:
        """`x.at[i].set(x[i])` is `x`. Equinox fills its buffers so, with a select in between."""
        if len(scatter.results) != 1:
            return None
        array, _, updates = scatter.operands
        while reshape := self._made_by(updates, "stablehlo.reshape"):
            updates = reshape.operands[0]
        gather = self._made_by(updates, "stablehlo.gather")
        combiner = scatter.regions[0]
        overwrites = mlir.returned_by(combiner) == [combiner.blocks[0].arguments[1]]
        if not (gather and overwrites and self.are_equal(gather.operands[0], array)):
            return None
        return array if self._have_same_windows(gather, scatter) else None

    def _have_same_windows(self, gather: ir.Operation, scatter: ir.Operation) -> bool:
        """Recognises only one window in each row, which is what vmap makes of `x[i]`."""
        read = dialect.GatherDimensionNumbers(gather.attributes["dimension_numbers"])
        written = dialect.ScatterDimensionNumbers(scatter.attributes["scatter_dimension_numbers"])
        shape, rows = scatter.result.type.shape, list(range(len(read.operand_batching_dims)))
        batching = (
            read.operand_batching_dims,
            read.start_indices_batching_dims,
            written.input_batching_dims,
            written.scatter_indices_batching_dims,
        )
        ranks = [each.operands[1].type.rank - 1 for each in (gather, scatter)]
        if any(list(each) != rows for each in batching) or {len(rows)} != {
            *ranks,
            read.index_vector_dim,
            written.index_vector_dim,
        }:
            return False
        if set(rows) & {*read.offset_dims, *written.update_window_dims}:
            return False
        sizes = iter(scatter.operands[2].type.shape[len(rows) :])
        single = {*rows, *written.inserted_window_dims}
        window = tuple(1 if at in single else next(sizes) for at in range(len(shape)))
        if window != mlir.numbers(gather, "slice_sizes"):
            return False
        read_at = self._starts(gather, read.start_index_map)
        written_at = self._starts(scatter, written.scattered_dims_to_operand_dims)
        # A window that fills a dimension starts at 0, or else the scatter drops it.
        return all(
            at in read_at and at in written_at and self.are_equal(read_at[at], written_at[at])
            for at in range(len(rows), len(shape))
            if window[at] != shape[at]
        )

    def _starts(self, access: ir.Operation, dims: list[int]) -> dict[int, Value]:
        """Gives the value with the windows' starts, for each dimension that has one."""
        joined = self._made_by(access.operands[1], "stablehlo.concatenate")
        is_by_columns = joined and mlir.number(joined, "dimension") == joined.result.type.rank - 1
        columns = list(joined.operands) if joined and is_by_columns else [access.operands[1]]
        are_single = all(each.type.shape[-1] == 1 for each in columns)
        return dict(zip(dims, map(self._index_in, columns), strict=True)) if are_single else {}

    def _index_in(self, column: Value) -> Value:
        """JAX narrows a scatter's 64-bit indices but not a gather's, which keeps those in range."""
        broadcast = self._made_by(column, "stablehlo.broadcast_in_dim")
        rows = tuple(range(column.type.rank - 1))
        if not broadcast or mlir.numbers(broadcast, "broadcast_dimensions") != rows:
            return column
        index: Value = broadcast.operands[0]
        if not (convert := self._made_by(index, "stablehlo.convert")):
            return index
        types = [stablehlo.dtype_of(e) for e in (*convert.operands, *convert.results)]
        wide: Value = convert.operands[0]
        return wide if types == ["int64", "int32"] else index

    def _made_by(self, value: Value, name: str) -> ir.Operation | None:
        found = self.simplified(value)
        return None if isinstance(found, bool) else mlir.made_by(found, name)


def is_passed_through(loop: ir.Operation, at: int) -> bool:
    """Whether every turn returns that part of the loop's state as it got it."""
    returned = mlir.returned_by(loop.regions[1])[at]
    select = mlir.made_by(returned, "stablehlo.select")
    choices = list(select.operands)[1:] if select else [returned]
    return all(each == loop.regions[1].blocks[0].arguments[at] for each in choices)


def _elementwise_step(operation: ir.Operation) -> tuple[object, ...]:
    return *stablehlo.signature_of(operation), operation.result.type.element_type
