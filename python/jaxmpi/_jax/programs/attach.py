"""Serves the programs that have XLA's own collectives: by attach, or else in reduced mode.

These are all programs up to jax 0.10.1. Later they are those that were not rewritten, such as
executables that earlier releases of jaxmpi have stored.
"""

import atexit
import contextlib
import functools
import threading
from collections.abc import Sequence

import jax

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax import pairing
from jaxmpi._jax.compiler.identity.summary import Array
from jaxmpi._jax.private import distributed, executables, trampoline
from jaxmpi._jax.private.protocols import Client, Loaded, MpiCollectives, Unloaded
from jaxmpi._jax.programs import reduced


def _connect(collectives: MpiCollectives) -> None:
    trampoline.start()
    with trampoline.naming_provider():  # A patched jaxlib starts the trampoline itself.
        collectives.Init()


def is_jaxlib_patched() -> bool:
    with contextlib.suppress(Error), trampoline.naming_provider():
        _connect(distributed.make_mpi_collectives())
    return _native.serves_patched_jaxlib()


class XlaCollectives:
    def __init__(self, is_rank_zero: bool) -> None:
        with trampoline.naming_provider():
            self.of_jaxlib = distributed.make_mpi_collectives()
        self._is_rank_zero = is_rank_zero
        self._lock = threading.Lock()
        self._is_started = False
        self._reduced: reduced.Mode | None = None

    def connect(self) -> None:
        """Without this, a program that is compiled past JAX would call through null pointers."""
        if not trampoline.why_unknown():
            _connect(self.of_jaxlib)

    def start(self, client: Client) -> bool:
        """Returns whether it has attached."""
        with self._lock:
            if not self._is_started:
                self._start(client)
                self._is_started = True
        return self._reduced is None

    def _start(self, client: Client) -> None:
        unknown = trampoline.attach()
        settings.explain(f"jaxlib: {unknown or 'attached'}")
        if unknown and self._is_rank_zero:
            settings.say(
                f"reduced mode (one device a process, meshes that cover the job, messages under "
                f"2 GiB): cannot attach to {trampoline.jaxlib_path()}, as {unknown}"
            )
        if unknown and client.device_count() > distributed.distributed_state().num_processes:
            raise Error(
                "several devices a process need a jaxlib that jaxmpi can attach to. Install an "
                "official jaxlib, or start one process for each device."
            )
        _connect(self.of_jaxlib)
        atexit.register(self.of_jaxlib.Finalize)
        if unknown:
            self._reduced = reduced.Mode()
            pairing.note_that_runs_take_turns()

    def follow(
        self,
        loaded: Loaded,
        unloaded: Unloaded,
        program: _native.Program | None,
        arrays: Sequence[Array] = (),
        devices: Sequence[jax.Device] = (),
    ) -> None:
        """None stands for a program on one device."""
        if self.start(unloaded.backend):
            executables.keep_with(unloaded, functools.partial(_native.Registration, program))
        elif program and self._reduced:
            if arrays:
                self._reduced.check(program.name, arrays, devices)
            executables.around_each_run(loaded, functools.partial(self._reduced.run, program))
