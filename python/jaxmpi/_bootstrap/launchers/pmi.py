from .launcher import Launcher


class Pmi(Launcher):
    """Any other PMI server, such as MPICH's mpiexec.gforker."""

    name = "pmi"
    title = "a PMI launcher"
    rank_variables = ("PMI_RANK",)
    size_variable = "PMI_SIZE"
    required = (size_variable, "PMI_FD")
    protocol = "pmi"
