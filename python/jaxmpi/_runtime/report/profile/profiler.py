"""Brings the ranks' parts to process 0, which writes the files.

It does so at the end, at a failure, and from time to time, as a job may be killed without notice.
"""

import json
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.group import Group
from jaxmpi._runtime.report.profile import clock, page, part, summary, trace
from jaxmpi._runtime.status_service import StatusService

_WRITER = 0
_FIRST_SECONDS = 1.0
_SHARE_AT_RISK = 1 / 8  # Of the run so far.
_SHARE_FOR_SAVING = 1 / 200
_FAILURE_SECONDS = 3.0


class Profiler:
    """`comm` has the processes in their order, and `ranks` the launcher's number of each."""

    def __init__(
        self,
        folder: Path,
        job: _native.Job,
        status: StatusService,
        comm: Group,
        ranks: Sequence[int],
        cores: float,
    ) -> None:
        self._folder, self._job, self._status, self._comm = folder, job, status, comm
        self._ranks, self._cores = ranks, cores
        self._writing = threading.Lock()
        self._parts: dict[int, Any] = {}  # The latest of each process.
        self._has_complained = False
        self.is_over = False
        self.ended_at: float | None = None
        offset = clock.offset(comm, _WRITER)
        self._origin: float = comm.broadcast_json(time.monotonic(), _WRITER) - offset

        status.facts["profile"] = lambda: json.dumps(self._own_part())
        status.tasks["failure"] = self._at_failure
        if comm.rank == _WRITER:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                self._write({_WRITER: self._own_part()}, is_complete=False)
            except OSError as error:
                raise Error(
                    f"JAXMPI_PROFILE names {folder}, which cannot be written ({error.strerror}). "
                    "Name a folder that can, or unset it."
                ) from None
            status.repeat(self._save_so_far, _FIRST_SECONDS)

    def finish(self) -> None:
        """All ranks call this together, once all have ended their work."""
        texts = self._comm.gather(json.dumps(self._own_part()).encode(), _WRITER)
        self._save(dict(enumerate(map(json.loads, texts))), is_last=True, is_complete=True)

    def finish_without_mpi(self) -> None:
        """The other processes must stay until process 0 is back."""
        if self._comm.rank == _WRITER:
            self._save(self._collect(), is_last=True, is_complete=True)
        self.is_over = True

    def _own_part(self) -> dict[str, Any]:
        taken = part.take(
            self._job,
            rank=self._ranks[self._comm.rank],
            ranks=len(self._ranks),
            cores=self._cores,
            origin=self._origin,
            end=self.ended_at or time.monotonic(),
        )
        return vars(taken)

    def _collect(self) -> dict[int, Any]:
        answers = self._status.collect("profile")
        return {
            at: json.loads(answers[rank]) for at, rank in enumerate(self._ranks) if answers[rank]
        }

    def _save_so_far(self) -> float:
        began = time.thread_time()
        if not self.is_over:
            self._save(self._collect(), is_last=False)
        cost, age = time.thread_time() - began, time.monotonic() - self._origin
        return max(_FIRST_SECONDS, age * _SHARE_AT_RISK, cost / _SHARE_FOR_SAVING)

    def _at_failure(self) -> str:
        if not self.is_over and self._comm.rank == _WRITER:
            self._save(self._collect(), is_last=True)
        elif not self.is_over:
            self._status.collect("failure", _WRITER, _FAILURE_SECONDS)
        return ""

    def _save(self, parts: dict[int, Any], *, is_last: bool, is_complete: bool = False) -> None:
        with self._writing:
            was_over, self.is_over = self.is_over, self.is_over or is_last
            if was_over or self._comm.rank != _WRITER:
                return
            try:
                figures = self._write(parts, is_complete=is_complete)
            except OSError as error:  # The job's own results matter more.
                if is_last or not self._has_complained:
                    settings.say(f"cannot write the profile in {self._folder}: {error.strerror}")
                self._has_complained = True
                return
            if is_last:
                settings.say(page.render(figures, self._folder))

    def _write(self, fresh: dict[int, Any], *, is_complete: bool) -> summary.Summary:
        self._parts |= fresh
        parts = sorted((part.Part(**each) for each in self._parts.values()), key=lambda p: p.rank)
        absent = sorted(rank for process, rank in enumerate(self._ranks) if process not in fresh)
        figures = summary.summarise(parts, absent, is_complete=is_complete)
        files = {"profile.json": json.dumps(figures, indent=1), "trace.json": trace.render(parts)}
        for name, text in files.items():
            draft = self._folder / f".{name}.draft"  # So that a kill leaves the earlier file whole.
            try:
                draft.write_text(text)
                draft.replace(self._folder / name)
            finally:
                draft.unlink(missing_ok=True)
        return figures
