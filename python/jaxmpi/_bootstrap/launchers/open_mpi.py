from .launcher import Launcher


class OpenMpi(Launcher):
    """Versions 4 and 5."""

    name = "openmpi"
    title = "Open MPI's mpiexec"
    rank_variables = ("OMPI_COMM_WORLD_RANK",)
    size_variable = "OMPI_COMM_WORLD_SIZE"
    local_rank_variable = "OMPI_COMM_WORLD_LOCAL_RANK"
    local_size_variable = "OMPI_COMM_WORLD_LOCAL_SIZE"
    required = (size_variable, local_rank_variable, "PMIX_NAMESPACE")
    # Version 4's front end goes by the name under which it was started.
    programs = (
        "prterun",
        "prted",
        "prte",
        "orted",
        "orterun",
        "mpirun",
        "mpiexec",
        "mpirun.openmpi",
        "mpiexec.openmpi",
    )
    protocol = "pmix"
    hangs_on_latecomers = True
