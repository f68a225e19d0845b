"""Reduced mode: jaxmpi sees only XLA's MPI calls, so Python must make sure that they are enough."""

import threading
from collections.abc import Callable, Sequence

import jax

from jaxmpi import _native
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.compiler.hlo.shape import TYPES
from jaxmpi._jax.compiler.identity.summary import Array
from jaxmpi._runtime.report import threads

_Group = tuple[int, ...]

_NOT_IN_MPI = ("float16", "bfloat16", "a narrow type")
_SENT_AS_BYTES = ("all-to-all", "collective-permute")


class Mode:
    def __init__(self) -> None:
        self._one_run = threading.Lock()
        self._grouping_of: dict[_Group, frozenset[_Group]] = {}

    def check(self, name: str, arrays: Sequence[Array], devices: Sequence[jax.Device]) -> None:
        is_subset = len(devices) != devices[0].client.device_count()
        problems = (self._problem(array, devices) for array in arrays)
        for problem in ["it uses a subset of the devices"] if is_subset else problems:
            if problem:
                raise Error(
                    f"reduced mode cannot run {name}, as {problem}. Install an official jaxlib of "
                    "a version that this jaxmpi supports, or set "
                    "JAX_CPU_COLLECTIVES_IMPLEMENTATION=gloo."
                )

    def _problem(self, array: Array, devices: Sequence[jax.Device]) -> str | None:
        kind, type = array.instruction.opcode, TYPES.get(array.shape.type, _NOT_IN_MPI[-1])
        patched = _native.serves_patched_jaxlib() and kind == "all-gather"
        if kind not in _SENT_AS_BYTES and not patched and type in _NOT_IN_MPI:
            return f"its {kind} is of {type}"
        if array.shape.bytes * array.elements // array.shape.count >= 1 << 31:
            return f"its {kind} moves 2 GiB or more"
        # All ranks form their groups together, and XLA forms each group only once.
        places = array.grouping.groups
        grouping = frozenset(tuple(devices[place].id for place in group) for group in places)
        if any(self._grouping_of.setdefault(group, grouping) != grouping for group in grouping):
            return "it groups the devices in a way that shares only some groups with an earlier one"
        return None

    def run(self, program: _native.Program, launch: Callable[[], object]) -> object:
        """Nothing in XLA's calls says whose they are, so one program runs at a time."""
        run = _native.start_run(program)
        if not program.collectives:
            return launch()
        threads.acquire(self._one_run)
        try:
            _native.begin_run(run)
            results = jax.block_until_ready(launch())
            jax.effects_barrier()
            return results
        finally:
            _native.end_run()
            self._one_run.release()
