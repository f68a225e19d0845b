import contextlib
import os
import socket

from .launcher import Launcher


class Hydra(Launcher):
    name = "hydra"
    title = "MPICH's mpiexec (Hydra)"
    rank_variables = ("PMI_RANK", "PMI_ID")  # With -pmi-port there is only PMI_ID, and no size.
    size_variable = "PMI_SIZE"
    local_rank_variable = "MPI_LOCALRANKID"
    local_size_variable = "MPI_LOCALNRANKS"
    required: tuple[str, ...] = (local_rank_variable,)  # srun and Flux set the PMI_* ones too.
    programs: tuple[str, ...] = ("hydra_pmi_proxy",)
    protocol = "pmi"

    def is_present(self) -> bool:
        return super().is_present() and any(map(self.environ.get, ("PMI_FD", "PMI_PORT")))

    @property
    def offers(self) -> set[str]:
        return {"pmi", "pmi2"}

    def abort(self, status: int) -> None:
        request = f"cmd=abort exitcode={status}\n".encode()
        with contextlib.suppress(OSError, ValueError):
            if (descriptor := self.number("PMI_FD")) is not None:
                os.write(descriptor, request)
                return
            host, _, port = self.environ["PMI_PORT"].rpartition(":")  # node7:38201
            with socket.create_connection((host, int(port)), 5) as connection:
                connection.sendall(request)
