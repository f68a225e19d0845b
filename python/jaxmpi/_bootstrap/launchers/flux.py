from .launcher import Launcher


class Flux(Launcher):
    name = "flux"
    title = "flux run"
    rank_variables = ("FLUX_TASK_RANK",)
    size_variable = "FLUX_JOB_SIZE"
    local_rank_variable = "FLUX_TASK_LOCAL_ID"
    required = (size_variable, local_rank_variable, "FLUX_JOB_ID")  # ƒ2Lq7Wd9, not a number
    programs = ("flux-shell",)
    batch = True
    remedy = "Add -o pmi=pmix to flux run for Open MPI, or -o pmi=simple for MPICH."

    @property
    def hosts(self) -> list[str]:
        return ["127.0.0.1"] if self.number("FLUX_JOB_NNODES") == 1 else []

    @property
    def job_id(self) -> str:
        return f"flux:{self.environ['FLUX_JOB_ID']}"
