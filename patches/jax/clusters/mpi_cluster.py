"""Detects jobs of MPICH's mpiexec and of Open MPI 5's.

Neither tells a process where rank 0 runs, so that is asked of MPI itself.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import os
import socket
import struct
import sys
import threading

from jax._src import clusters

_THREAD_MULTIPLE = 3
_SIOCGIFADDR = 0x8915
_OFFER_BYTES = 4096
_CONNECT_SECONDS = 2


def _load(names: tuple[str, ...]) -> ctypes.CDLL:
  """Prefers the library that was installed with the launcher."""
  launcher = os.path.realpath(f"/proc/{os.getppid()}/exe")
  prefixes = (os.path.dirname(os.path.dirname(launcher)), sys.prefix)
  for folder in (*(os.path.join(each, "lib") for each in prefixes), ""):
    for name in names:
      with contextlib.suppress(OSError):
        return ctypes.CDLL(os.path.join(folder, name), os.RTLD_GLOBAL)
  raise RuntimeError(
    f"Found none of {names}. Add its folder to LD_LIBRARY_PATH, or pass "
    "coordinator_address to jax.distributed.initialize()."
  )


def _ask(function, *arguments) -> int:
  answer = ctypes.c_int()
  function(*arguments, ctypes.byref(answer))
  return answer.value


def _start(mpi: ctypes.CDLL, world) -> None:
  if _ask(mpi.MPI_Initialized):
    return
  _ask(mpi.MPI_Init_thread, None, None, _THREAD_MULTIPLE)
  pid = os.getpid()

  @atexit.register
  def end():
    if os.getpid() != pid or _ask(mpi.MPI_Finalized):
      return
    if hasattr(sys, "last_value"):  # MPI_Finalize would wait for the others.
      mpi.MPI_Abort(world, 1)
    mpi.MPI_Finalize()


def _own_addresses() -> list[str]:
  """Loopback comes last. The host's name is no help, as it may not resolve."""
  import fcntl  # Windows lacks it.

  found = []
  with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
    for _, name in socket.if_nameindex():
      with contextlib.suppress(OSError):
        request = struct.pack("256s", os.fsencode(name))
        reply = fcntl.ioctl(probe, _SIOCGIFADDR, request)
        found.append(socket.inet_ntoa(reply[20:24]))
  return sorted(found, key=lambda address: address.startswith("127."))


def _greet(listener: socket.socket, token: str) -> None:
  with contextlib.suppress(OSError):
    while True:
      with listener.accept()[0] as caller:
        caller.sendall(token.encode())


def _first_reached(hosts: list[str], port: int, token: str) -> str:
  for host in hosts:
    with (
      contextlib.suppress(OSError),
      socket.create_connection((host, port), _CONNECT_SECONDS) as link,
    ):
      if link.recv(len(token)) == token.encode():
        return f"{host}:{port}"
  raise RuntimeError(
    f"Cannot reach rank 0 on port {port} at any of {hosts}. Set "
    "JAX_COORDINATOR_PORT to a port that is open."
  )


class _MpiLauncher:
  """No ClusterEnv itself, as each subclass of that is registered."""

  variables: tuple[str, str, str]  # For the rank, the size and the local rank.
  libraries: tuple[str, ...]

  @classmethod
  def handles(cls, mpi: ctypes.CDLL):
    """MPI_COMM_WORLD and MPI_BYTE."""
    raise NotImplementedError

  @classmethod
  def is_env_present(cls) -> bool:
    return all(name in os.environ for name in cls.variables)

  @classmethod
  def get_process_id(cls) -> int:
    return int(os.environ[cls.variables[0]])

  @classmethod
  def get_process_count(cls) -> int:
    return int(os.environ[cls.variables[1]])

  @classmethod
  def get_local_process_id(cls) -> int | None:
    return int(os.environ[cls.variables[2]])

  @classmethod
  def get_coordinator_address(
    cls, timeout_secs: int | None, override_coordinator_port: str | None
  ) -> str:
    mpi = _load(cls.libraries)
    world, byte = cls.handles(mpi)
    _start(mpi, world)
    if _ask(mpi.MPI_Comm_size, world) != cls.get_process_count():
      raise RuntimeError(f"{mpi._name} does not belong to this mpiexec.")

    offer = ctypes.create_string_buffer(_OFFER_BYTES)
    with contextlib.ExitStack() as stack:
      if cls.get_process_id() == 0:
        place = ("", int(override_coordinator_port or 0))
        listener = socket.create_server(place, backlog=socket.SOMAXCONN)
        stack.enter_context(listener)
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        port, token = listener.getsockname()[1], os.urandom(8).hex()
        threading.Thread(target=_greet, args=(listener, token)).start()
        offer.value = json.dumps([_own_addresses(), port, token]).encode()
      mpi.MPI_Bcast(offer, _OFFER_BYTES, byte, 0, world)
      address = _first_reached(*json.loads(offer.value))
      mpi.MPI_Barrier(world)
    mpi.MPI_Barrier(world)  # From now on, only the coordinator answers there.
    return address


class MpichCluster(_MpiLauncher, clusters.ClusterEnv):
  name: str = "mpich"
  variables = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID")
  libraries = ("libmpi.so.12", "libmpich.so.12")

  @classmethod
  def handles(cls, mpi: ctypes.CDLL):
    return 0x44000000, 0x4C00010D  # Fixed by the MPICH ABI.


class PmixCluster(_MpiLauncher, clusters.ClusterEnv):
  name: str = "pmix"
  variables = (
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
  )
  libraries = ("libmpi.so.40",)

  @classmethod
  def is_env_present(cls) -> bool:
    is_open_mpi_4 = "OMPI_MCA_orte_hnp_uri" in os.environ  # OmpiCluster has it.
    return super().is_env_present() and not is_open_mpi_4

  @classmethod
  def handles(cls, mpi: ctypes.CDLL):
    names = ("ompi_mpi_comm_world", "ompi_mpi_byte")
    return [ctypes.byref(ctypes.c_char.in_dll(mpi, name)) for name in names]
