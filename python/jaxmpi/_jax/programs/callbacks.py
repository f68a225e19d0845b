"""Ends the job with a callback's error, if other devices are left waiting for its device.

Outside a `shard_map`, a callback runs on one device. If it raises, XLA abandons the run on that
device alone, and the others wait in the next collective for ever. If one of those belongs to the
same rank, the script never even gets the error.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from jax.extend.mlir import ir

from jaxmpi._jax.compiler.hlo.graph import (
    CALLBACK,
    COLLECTIVES,
    CONTROL_FLOW,
    Computation,
    Instruction,
    Module,
)
from jaxmpi._jax.compiler.hlo_rewrites.calls import CALLS_OF_COLLECTIVES
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.protocols import HostCallback
from jaxmpi._runtime import exit_status
from jaxmpi._runtime.rank import this_rank


class Watched:
    """Stands in for a callback that runs on one device."""

    def __init__(self, callback: HostCallback) -> None:
        self._callback = callback
        self.program: str | None = None  # Its name, if a collective comes after the callback.

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        try:
            return self._callback(*arrays)
        except BaseException as error:
            if self.program and (failure := exit_status.failure_of(error)):
                cause = f"{failure.cause} (raised by a callback in {self.program})"
                this_rank.abandon(failure._replace(cause=cause))
            raise


def runs_on_one_device(operation: ir.Operation) -> bool:
    """Whether an operation of StableHLO is such a callback."""
    if operation.name != "stablehlo.custom_call":
        return False
    is_callback = mlir.text(operation, "call_target_name") == CALLBACK
    return is_callback and mlir.is_on_one_device(operation)


def watched(module: ir.Module, callbacks: Sequence[HostCallback]) -> list[HostCallback]:
    """Takes StableHLO, and the functions that its callbacks name by their indices."""
    calls = filter(runs_on_one_device, mlir.operations(module, "stablehlo.custom_call"))
    indices = {ir.IntegerAttr(mlir.options_of(each)["index"]).value for each in calls}
    return [Watched(each) if at in indices else each for at, each in enumerate(callbacks)]


def note_program(callbacks: Sequence[HostCallback], module: Module, name: str) -> None:
    """Takes what `watched` has given, and the compiled program."""
    if not any(isinstance(each, Watched) for each in callbacks):
        return
    for call in _before_collectives(module.entry, is_followed=False):
        index = re.search(rb"index = (\d+)", call.message.config)
        if index and isinstance(callback := callbacks[int(index[1])], Watched):
            callback.program = name


def _before_collectives(computation: Computation, *, is_followed: bool) -> Iterator[Instruction]:
    """Its callbacks after which one may run. `is_followed` says if one may after all of it."""
    for each in reversed(computation.instructions):
        communicates = _communicates(each)
        if each.message.target == CALLBACK and is_followed:
            yield each
        for inner in each.called if each.opcode in CONTROL_FLOW else ():
            repeats = communicates and each.opcode == "while"
            yield from _before_collectives(inner, is_followed=is_followed or repeats)
        is_followed |= communicates


def _communicates(instruction: Instruction) -> bool:
    if instruction.opcode in CONTROL_FLOW:
        return any(_communicates(e) for each in instruction.called for e in each.instructions)
    return instruction.opcode in COLLECTIVES or instruction.message.target in CALLS_OF_COLLECTIVES
