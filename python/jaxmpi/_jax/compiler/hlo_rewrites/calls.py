"""Turns collectives into calls of xla_overlay/ffi/handlers.cc.

    before:  a = all_reduce(x)
             b = all_gather(y)

    after:   token = jaxmpi_begin(key)  # The key tells the native code which program this is.
             a, token = jaxmpi_collective(x, token, kind=all_reduce)
             b, token = jaxmpi_collective(y, token, kind=all_gather)

XLA's runtime orders calls by nothing but the buffers that they use. So each call updates one small
buffer, the token, in place. The program's first call fills it in, and loops and branches get it as
one more argument.
"""

import functools
import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from jaxmpi._jax.compiler.hlo import proto
from jaxmpi._jax.compiler.hlo.graph import (
    BROADCAST,
    COLLECTIVES,
    CONTROL_FLOW,
    PERMUTE,
    RAGGED,
    REDUCTIONS,
    SCALAPACK,
    Computation,
    Instruction,
    Module,
)
from jaxmpi._jax.compiler.hlo.groups import Groupings
from jaxmpi._jax.compiler.hlo.shape import PRED, TUPLE, TYPES, U64, Shape, array_of, tuple_of
from jaxmpi._jax.compiler.hlo_rewrites import all_to_all, copies, overlap

BEGIN = "jaxmpi_begin"
# Each collective has become one of these, or ends in one.
CALLS_OF_COLLECTIVES = ("jaxmpi_collective", "jaxmpi_broadcast", "jaxmpi_wait", SCALAPACK)
_TOKEN = array_of(U64, 8)
# XLA's time and memory grow with the square of the calls that share a buffer.
_CALLS_A_TOKEN = 64
_TYPED_FFI = 4
# In the order of `Op` in xla_overlay/base/call.h.
_OPERATORS = {"add": 0, "multiply": 1, "minimum": 2, "maximum": 3}
_OPERATORS_OF_BOOLEANS = _OPERATORS | {"and": 2, "or": 3}
_TYPE_NUMBERS = {type: number for number, type in enumerate(TYPES)}


class Plan(NamedTuple):
    groupings: Groupings
    places: Mapping[Computation, int]
    scattered: Container[tuple[Instruction, int]]
    overlapped: overlap.Plan
    in_place: Container[Instruction]  # All-to-alls.


def can_make(collective: Instruction) -> bool:
    """XLA refuses the others."""
    if collective.opcode not in REDUCTIONS:
        return True
    types_are_known = all(each.shape.type in TYPES for each in collective.operands)
    return types_are_known and _operator(collective) is not None


def _operator(reduction: Instruction) -> int | None:
    (reducer,) = reduction.called
    operators = _OPERATORS_OF_BOOLEANS if reducer.root.shape.type == PRED else _OPERATORS
    is_plain = set(reducer.root.operands) == set(reducer.parameters)
    return operators.get(reducer.root.opcode) if is_plain else None


def fields_of_call(target: str, in_place: Iterable[tuple[int, int]]) -> dict[str, object]:
    """`in_place` has pairs of a result and an operand that are one buffer."""
    pairs = [{"result_index": [result], "operand": operand} for result, operand in in_place]
    return {"target": target, "api_version": _TYPED_FFI, "has_side_effect": True, "in_place": pairs}


def replace_collectives(module: Module, plan: Plan, key: int) -> Instruction:
    """Returns the program's first call, which passes the key."""
    entry = module.entry
    steps, entry.instructions = entry.instructions, []
    literal = proto.message("Literal", shape=array_of(U64).message, u64s=[key])
    constant = entry.add("constant", array_of(U64), literal=literal.SerializeToString())
    begin = entry.add("custom-call", _TOKEN, [constant], **fields_of_call(BEGIN, []))
    _Chain(plan).link(entry, steps, begin)
    return begin


class _Chain:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._early = {each for all in plan.overlapped.early.values() for each in all}
        self._started = {each.collective for all in plan.overlapped.waits.values() for each in all}
        self._has_collectives = functools.cache(self._find_collectives)
        self._with_token: set[Computation] = set()

    def _find_collectives(self, computation: Computation) -> bool:
        return any(map(self._needs_token, computation.instructions))

    def _needs_token(self, step: Instruction) -> bool:
        if step.opcode in CONTROL_FLOW:
            return any(list(map(self._has_collectives, step.called)))
        return step.opcode in COLLECTIVES or step.message.target == SCALAPACK

    def link(
        self, computation: Computation, steps: Sequence[Instruction], token: Instruction
    ) -> Instruction:
        """Appends the steps, and returns the token after the last."""
        calls = itertools.count(1)
        for step in steps:
            for wait in self._plan.overlapped.waits.get(step, ()):
                token = _wait(wait, token)
            if step.opcode in COLLECTIVES:
                token = self._replace(step, token)
                if computation is computation.module.entry and next(calls) % _CALLS_A_TOKEN == 0:
                    token = computation.add("copy", _TOKEN, [token])
            elif step.message.target == SCALAPACK:
                token = self._order_library_call(step, token)
            elif self._needs_token(step):
                token = self._pass_into(step, token)
            else:
                computation.instructions.append(step)
            for early in self._plan.overlapped.early.get(step, ()):
                token = self._start_early(early, token)
        return token

    def _config(self, collective: Instruction, positions: Iterable[int]) -> bytes:
        arrays = []
        for position in positions:
            type, array = collective.operands[position].shape.type, (collective, position)
            arrays += [_TYPE_NUMBERS.get(type, len(TYPES)), _bytes(collective, position)]
            arrays += [array in self._plan.scattered, array in self._early]
        numbers = {
            "groups": self._plan.groupings.number_of(collective),
            "kind": COLLECTIVES.index(collective.opcode.replace(BROADCAST, PERMUTE)),
            "op": _operator(collective) if collective.opcode in REDUCTIONS else 0,
            "place": self._plan.places.get(collective.parent, 0),
            "rows": all_to_all.rows(collective),
        }
        listed = ", ".join(f"{name} = {number} : i64" for name, number in numbers.items())
        return f"{{arrays = array<i64: {', '.join(f'{n:d}' for n in arrays)}>, {listed}}}".encode()

    def _replace(self, collective: Instruction, token: Instruction) -> Instruction:
        computation, count = collective.parent, len(_parts(collective.shape))
        in_place = [(at, at) for at in range(count) if self._may_stay_in_place(collective, at)]
        in_place += [(0, 0)] * (collective in self._plan.in_place)
        in_place += [(0, 1)] * (collective.opcode == RAGGED)
        target = "jaxmpi_broadcast" if collective.opcode == BROADCAST else "jaxmpi_collective"
        target = "jaxmpi_start" if collective in self._started else target
        fields = fields_of_call(target, [*in_place, (count, len(collective.operands))])
        fields["config"] = self._config(collective, range(count))
        operands = [*collective.operands, token]
        if collective.shape.type == TUPLE:
            collective.become("custom-call", operands, **fields)
            return _append_with_token(collective)
        message = collective.message
        fields |= {"metadata": message.metadata, "control_ids": message.control_ids}
        call = computation.add(
            "custom-call", tuple_of(collective.shape, _TOKEN), operands, **fields
        )
        collective.become("get-tuple-element", [call])
        computation.instructions.append(collective)
        return computation.add("get-tuple-element", _TOKEN, [call], tuple_index=1)

    def _order_library_call(self, call: Instruction, token: Instruction) -> Instruction:
        """It waits for all devices, as a collective does."""
        message, place = call.message, self._plan.places.get(call.parent, 0)
        numbers = (
            f"groups = {self._plan.groupings.number_of_all()} : i64, kind = 0 : i64, op = 0 : i64"
        )
        message.config = message.config[:-1] + f", {numbers}, place = {place} : i64}}".encode()
        message.in_place.add(result_index=[len(call.shape.parts)], operand=len(call.operands))
        message.has_side_effect, message.fixes_layout = True, False
        message.ClearField("operand_layouts")
        call.set_operands([*call.operands, token])
        return _append_with_token(call)

    def _may_stay_in_place(self, all_reduce: Instruction, position: int) -> bool:
        """The result's buffer is then in use from the start on, so it must be nothing else's."""
        if (all_reduce, position) not in self._early or all_reduce.is_used_whole:
            return False
        return all(map(copies.is_only_read, all_reduce.holders(position)))

    def _start_early(self, early: overlap.Early, token: Instruction) -> Instruction:
        all_reduce, position = early
        computation, operands = all_reduce.parent, list(all_reduce.operands)
        call = computation.add(
            "custom-call",
            tuple_of(operands[position].shape, _TOKEN),
            [operands[position], token],
            config=self._config(all_reduce, [position]),
            **fields_of_call("jaxmpi_start_early", [(0, 0), (1, 1)]),
        )
        operands[position], token = _elements(call)
        all_reduce.set_operands(operands)
        return token

    def _pass_into(self, step: Instruction, token: Instruction) -> Instruction:
        for place, called in enumerate(step.called):
            if called not in self._with_token:
                self._with_token.add(called)
                self._take_token(called, step.opcode, is_body=step.opcode == "while" and place == 0)
        if step.opcode == "while":
            step.set_operands([_paired(step.operands[0], token)])
            return _append_with_token(step)
        if step.opcode == "call":
            step.set_operands([*step.operands, token])
        else:
            index, *arguments = step.operands
            step.set_operands([index, *(_paired(each, token) for each in arguments)])
        step.parent.instructions.append(step)
        return token

    def _take_token(self, computation: Computation, caller: str, is_body: bool) -> None:
        parameters = computation.parameters
        steps, computation.instructions = computation.instructions, []
        if caller == "call":
            token = computation.add("parameter", _TOKEN, parameter_number=len(parameters))
            parameters.append(token)
        else:
            steps.remove(parameters[0])
            token = _append_with_token(parameters[0])
        token = self.link(computation, steps, token)
        if is_body:
            computation.root_id = _paired(computation.root, token).id


def _wait(wait: overlap.Wait, token: Instruction) -> Instruction:
    """It counts as writing the result, so XLA runs the steps that read that after it."""
    result = wait.collective
    operands = [result, result.operands[0].operands[0], wait.work, token]
    fields = fields_of_call("jaxmpi_wait", [(0, 0), (1, 3)])
    return _elements(
        result.parent.add("custom-call", tuple_of(result.shape, _TOKEN), operands, **fields)
    )[1]


def _bytes(collective: Instruction, position: int) -> int:
    if collective.opcode == "reduce-scatter":
        return _parts(collective.shape)[position].bytes
    shape = collective.operands[position].shape
    if collective.opcode == RAGGED:
        return array_of(shape.type, math.prod(shape.dimensions[1:])).bytes
    return shape.bytes


def _elements(whole: Instruction) -> list[Instruction]:
    return [
        whole.parent.add("get-tuple-element", part, [whole], tuple_index=index)
        for index, part in enumerate(whole.shape.parts)
    ]


def _parts(shape: Shape) -> list[Shape]:
    return shape.parts if shape.type == TUPLE else [shape]


def _paired(value: Instruction, token: Instruction) -> Instruction:
    """A tuple of the value, or of its elements, and then the token."""
    if value.opcode == "tuple":
        elements = value.operands
    else:
        elements = _elements(value) if value.shape.type == TUPLE else [value]
    return value.parent.add("tuple", tuple_of(*_parts(value.shape), _TOKEN), [*elements, token])


def _append_with_token(step: Instruction) -> Instruction:
    """Gives it such a tuple for its result, unseen by its users. Returns the token from there."""
    computation, users, is_tuple = step.parent, list(step.users), step.shape.type == TUPLE
    extended = tuple_of(*_parts(step.shape), _TOKEN)
    step.edit_shape().CopyFrom(extended.message)
    computation.instructions.append(step)
    if is_tuple and not step.is_used_whole:
        index = len(extended.parts) - 1
        return computation.add("get-tuple-element", _TOKEN, [step], tuple_index=index)
    *elements, token = _elements(step)
    shape = tuple_of(*extended.parts[:-1])
    step.hand_users_to(
        computation.add("tuple", shape, elements) if is_tuple else elements[0], users
    )
    return token
