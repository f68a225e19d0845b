import re

from .launcher import Launcher

_FIRST_PSEUDO_STEP = 0xFFFFFFF0  # The batch script, an interactive shell, an ssh session.


class Slurm(Launcher):
    name = "slurm"
    title = "srun"
    rank_variables = ("SLURM_PROCID",)
    size_variable = "SLURM_STEP_NUM_TASKS"
    local_rank_variable = "SLURM_LOCALID"
    required = (size_variable, local_rank_variable)
    programs = ("slurmstepd",)
    batch = True
    remedy = "Add --mpi=pmix to srun for Open MPI, or --mpi=pmi2 for MPICH and Intel MPI."

    def is_present(self) -> bool:
        return super().is_present() and (self.number("SLURM_STEP_ID") or 0) < _FIRST_PSEUDO_STEP

    @property
    def first_host(self) -> str | None:
        nodes = self.environ.get("SLURM_STEP_NODELIST", "").strip()  # rack[1-2]n[07,09],login
        if self.number("SLURM_STEP_NUM_NODES") == 1 or re.fullmatch(r"[^,\[]+", nodes):
            return "127.0.0.1"
        return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0] or None

    @property
    def job_id(self) -> str:
        parts = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
        return "slurm:" + ".".join(self.environ.get(part, "") for part in parts)
