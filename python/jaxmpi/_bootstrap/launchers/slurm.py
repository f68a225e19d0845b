import contextlib
import itertools
import os
import re
import time

from .launcher import Launcher

# The batch script, an interactive shell, an ssh session. From 26.05 they are negative instead.
_FIRST_PSEUDO_STEP = 0xFFFFFFF0
_TURN_SECONDS = 0.25
_CANCEL_SECONDS = 10


class Slurm(Launcher):
    name = "slurm"
    title = "srun"
    rank_variables = ("SLURM_PROCID",)
    size_variable = "SLURM_STEP_NUM_TASKS"
    local_rank_variable = "SLURM_LOCALID"
    required = (size_variable, local_rank_variable)
    programs = ("slurmstepd",)
    batch = True
    ignores_failures = True  # Unless it gets this option.
    option_to_end_at_failure = "srun --kill-on-bad-exit"
    remedy = (
        "Add --mpi=pmix to srun for an MPI that starts by PMIX (Open MPI), --mpi=pmi2 for one that "
        "starts by PMI (most MPICHs, Intel MPI), or --mpi=cray_shasta for Cray's."
    )

    def is_present(self) -> bool:
        is_negative = self.environ.get("SLURM_STEP_ID", "").strip().startswith("-")
        is_pseudo = is_negative or (self.number("SLURM_STEP_ID") or 0) >= _FIRST_PSEUDO_STEP
        return super().is_present() and not is_pseudo

    @property
    def local_size(self) -> int | None:
        ranks = self.environ.get("SLURM_GTIDS", "").strip()  # 0,1,4
        return len(ranks.split(",")) if ranks else None

    @property
    def hosts(self) -> list[str]:
        nodes = self.environ.get("SLURM_STEP_NODELIST", "").strip()  # rack[1-2]n[07,09],login
        names = [
            "".join(parts)
            for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodes)
            for parts in itertools.product(*map(_expand, re.split(r"(\[[^\]]*\])", entry)))
        ]
        is_one = len(names) == 1 or self.number("SLURM_STEP_NUM_NODES") == 1
        return ["127.0.0.1"] if is_one else names

    @property
    def places_ranks_freely(self) -> bool:
        return "arbitrary" in self.environ.get("SLURM_DISTRIBUTION", "").lower()

    @property
    def job_id(self) -> str:
        parts = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
        return "slurm:" + ".".join(self.environ.get(part, "") for part in parts)

    @property
    def launch_id(self) -> str:
        parts = (
            "SLURM_SRUN_COMM_PORT",
            "SLURM_SRUN_COMM_HOST",
            "SLURM_STEP_ID",
            "SLURM_STEP_NODELIST",
        )
        return (
            ascii(list(map(self.environ.get, parts))) if parts[0] in self.environ else self.job_id
        )

    @property
    def offers(self) -> set[str]:
        offers = super().offers
        return offers | {"pmi2"} if "pmi" in offers else offers

    def _is_shell(self) -> bool:
        """Steps that are started from such a step inherit the variable, but have no terminal."""
        with contextlib.suppress(OSError), open("/dev/tty", "rb"):
            return "SLURM_PTY_PORT" in self.environ
        return False

    def abort(self, status: int) -> None:
        job, step = self.number("SLURM_JOB_ID"), self.number("SLURM_STEP_ID")
        if self.size == 1 or self._is_shell():
            return
        # Each request goes to the cluster's controller, and the first is enough.
        time.sleep(_TURN_SECONDS * self.rank.bit_length())
        descriptor = self.number("PMI_FD")
        if descriptor is not None and not self.pmi_socket_is_closed():
            with contextlib.suppress(OSError):
                os.write(descriptor, b"cmd=init pmi_version=1 pmi_subversion=1\n")
                time.sleep(_TURN_SECONDS)  # It takes one read for one request.
                os.write(descriptor, f"cmd=abort exitcode={status}\n".encode())
            time.sleep(_TURN_SECONDS)  # It ignores that once a task of the node has spoken PMI-2.
        if job is not None and step is not None:
            import subprocess

            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(["scancel", f"{job}.{step}"], timeout=_CANCEL_SECONDS)


def _expand(part: str) -> list[str]:
    if not part.startswith("["):
        return [part]
    return [
        str(number).zfill(len(first))
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", part)
        for number in range(int(first), int(last or first) + 1)
    ]
