from .launcher import Launcher


class Pals(Launcher):
    """Slurm and Flux on Crays set these variables too, and go first."""

    name = "pals"
    title = "Cray's mpiexec (PALS)"
    rank_variables = ("PALS_RANKID",)
    local_rank_variable = "PALS_LOCAL_RANKID"
    node_size_variable = "PALS_LOCAL_SIZE"
    required = (local_rank_variable, "PALS_APID")
    programs = ("palsd",)
