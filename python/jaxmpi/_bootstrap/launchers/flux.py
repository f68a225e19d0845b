import contextlib
import json
import os
import select
import time
from collections.abc import Callable

from .launcher import Launcher

_PMI_INIT = b"cmd=init pmi_version=1 pmi_subversion=1\n"
_PLUGIN = "the flux-pmix plugin, without which Flux ignores that option"
# MPI_Abort would give the job the status of the SIGTERM that follows, and no command takes one.
_RAISE = """
import sys, flux, flux.job
job, status = flux.job.JobID(sys.argv[1]), int(sys.argv[2])
fatal = {"id": job, "type": "exec", "severity": 0, "note": "a rank has failed"}
flux.Flux().rpc("job-manager.raise", {**fatal, "wait_status": status << 8}).get()
"""
_RAISE_SECONDS = 3
_LONG_WAIT_MILLISECONDS = 60_000
_WHY_IT_WAITS = (
    "It waits for the other tasks, as Flux would kill them 30 s after it exits. With "
    "`flux run -o exit-timeout=none` it exits at once, and frees its locks and memory."
)
_OUTPUT_SECONDS = 0.5  # Flux holds output back for this long, and the cause is to come first.
_TURN_SECONDS = 0.1  # One request is enough, so higher ranks wait for lower ones.


class Flux(Launcher):
    name = "flux"
    title = "flux run"
    rank_variables = ("FLUX_TASK_RANK",)
    size_variable = "FLUX_JOB_SIZE"
    local_rank_variable = "FLUX_TASK_LOCAL_ID"
    required = (size_variable, local_rank_variable, "FLUX_JOB_ID")  # ƒ2Lq7Wd9, not a number
    programs = ("flux-shell",)
    batch = True
    ignores_failures = True  # For 30 seconds, unless it gets this option.
    option_to_end_at_failure = "flux run -o exit-on-error"
    keeps_status_better_than_mpi = True

    @property
    def remedy(self) -> str:  # type: ignore[override]
        if self.offers:
            return (
                f"MPICH needs -o pmi=simple. Open MPI 5 needs -o pmi=pmix, and for that {_PLUGIN}."
            )
        return (
            f"If flux run got -o pmi=pmix, this site lacks {_PLUGIN}. Have it installed, or use "
            "an MPICH and leave the option out."
        )

    @property
    def hosts(self) -> list[str]:
        return ["127.0.0.1"] if self.number("FLUX_JOB_NNODES") == 1 else []

    @property
    def job_id(self) -> str:
        return f"flux:{self.environ['FLUX_JOB_ID']}"

    def abort(self, status: int) -> None:
        import subprocess

        if self.size == 1:
            return
        time.sleep(_OUTPUT_SECONDS + _TURN_SECONDS * self.rank.bit_length())
        command = ["flux", "python", "-c", _RAISE, self.environ["FLUX_JOB_ID"], str(status)]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, timeout=_RAISE_SECONDS, capture_output=True)

    def why_early_exits_harm(self) -> str | None:
        if self._can_wait() or not self._has_exit_timeout():
            return None
        return (
            "Flux kills all tasks 30 s after the first one has exited. If some may finish that "
            "much sooner than others, add -o exit-timeout=none to flux run."
        )

    def await_other_tasks(self, explain: Callable[[str], None]) -> None:
        """Flux kills the rest 30 s after the first task exits, however well that has ended.

        So the tasks meet in PMI's barrier. One that fails, or never uses JAX, does not come
        there, and Flux's log of the job says when it has exited.
        """
        import subprocess

        if not self._can_wait() or not self._has_exit_timeout():
            return
        descriptor = int(self.environ["PMI_FD"])
        command = ["flux", "job", "wait-event", "--path=exec", self.environ["FLUX_JOB_ID"]]
        with (
            contextlib.suppress(OSError),
            subprocess.Popen(
                [*command, "shell.task-exit"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as first_exit,
            contextlib.ExitStack() as stack,
        ):
            stack.callback(first_exit.kill)
            assert first_exit.stdout
            news = select.poll()
            news.register(descriptor, select.POLLIN)
            news.register(first_exit.stdout, select.POLLIN)
            for request in (_PMI_INIT, b"cmd=barrier_in\n", b"cmd=finalize\n"):
                os.write(descriptor, request)
                if not news.poll(_LONG_WAIT_MILLISECONDS):
                    explain(_WHY_IT_WAITS)
                if descriptor not in dict(news.poll()) or not os.read(descriptor, 1024):
                    return

    def _can_wait(self) -> bool:
        """Not under a wrapper, which may go on to start another program."""
        import shutil

        parent = self.parent()
        is_task = parent is not None and parent.pid == os.getppid()
        return is_task and "pmi" in self.offers and bool(shutil.which("flux"))

    def _has_exit_timeout(self) -> bool:
        """False if the user has said what is to happen when a task exits."""
        import subprocess

        if self.size == 1:
            return False
        command = ["flux", "job", "info", self.environ["FLUX_JOB_ID"], "jobspec"]
        try:
            jobspec = json.loads(subprocess.run(command, capture_output=True).stdout)
        except (OSError, ValueError):
            return True
        options = jobspec["attributes"]["system"].get("shell", {}).get("options", {})
        return not {"exit-timeout", "exit-on-error"} & options.keys()
