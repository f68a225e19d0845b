from .hydra import Hydra


class Intel(Hydra):
    name = "intel"
    title = "Intel MPI's mpiexec"
    required = ("MPI_LOCALRANKID", "I_MPI_HYDRA_UUID")
