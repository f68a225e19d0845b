"""One loaded MPI library."""

import ctypes
import os
from typing import Any

from .. import settings
from ..errors import Error
from ..launchers.launcher import Launcher
from . import abi, signals, vendors

_TEXT_BYTES = 8192
_NEEDED = ("MPI_Init_thread", "MPI_Get_library_version", "MPI_Comm_split_type", "MPI_Ibarrier")


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def file_of(library: ctypes.CDLL, symbol: str) -> str:
    info = _SymbolInfo()
    dladdr = ctypes.CDLL("libdl.so.2").dladdr
    dladdr(ctypes.cast(library[symbol], ctypes.c_void_p), ctypes.byref(info))
    return os.fsdecode(info.file)


def address_of(library: ctypes.CDLL, symbol: str) -> int | None:
    return ctypes.cast(getattr(library, symbol, 0), ctypes.c_void_p).value


class Library:
    """Raises Error, with a clause that says why, if `path` does not lead to an MPI library."""

    def __init__(self, path: str, origin: str) -> None:
        self.origin, self.named_as = origin, path
        self._tools: ctypes.CDLL | None = None
        if os.sep in path and not os.path.isfile(path):
            raise Error("it is a folder" if os.path.isdir(path) else "there is no such file")
        try:
            with signals.preserved():
                self._library = ctypes.CDLL(path, os.RTLD_LOCAL | os.RTLD_LAZY)
        except OSError as error:
            raise Error(f"it cannot be loaded ({error})") from None
        if hasattr(self._library, "mpitrampoline_version"):
            raise Error("it is MPItrampoline, which only forwards to an MPI library")
        for symbol in _NEEDED:
            if not hasattr(self._library, symbol):
                raise Error(f"it is no MPI-3 library (it lacks {symbol})")
        # For an MPIwrapper build this is the library behind it.
        self.path = os.path.abspath(file_of(self._library, "MPI_Init_thread"))
        self.abi = abi.recognise(self._library)
        self.constants = self.abi.constants(self._library)
        text = ctypes.create_string_buffer(_TEXT_BYTES)
        self._library.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
        self.version = " ".join(text.value.decode(errors="replace").strip().split("\n")[0].split())
        if self._follows_draft_abi():
            raise Error(
                "it follows a draft of the standard ABI, not MPI 5's (use the libmpi.so.12 of "
                "the same MPICH)"
            )
        self.vendor = vendors.recognise(
            self.path,
            self.version,
            has_open_mpi_abi=self.abi is abi.OPEN_MPI,
            links_pmix=self._links_pmix(),
        )
        self.speaks = self.vendor.protocols()

    def __str__(self) -> str:
        return f"{self.path} ({self.version.partition(', package')[0]})"

    def _follows_draft_abi(self) -> bool:
        """MPICH 4.3's has other constants, and would pass for one of the real ABIs."""
        if self.abi is abi.STANDARD:
            return self.version.startswith("MPICH Version: 4.")
        names = map(os.path.basename, (self.named_as, os.path.realpath(self.path)))
        return any(name.startswith("libmpi_abi") for name in names)

    def _links_pmix(self) -> bool:
        """MPICH may define PMIx's functions itself, for Hydra alone."""
        return hasattr(self._library, "PMIx_Init") and "libpmix" in file_of(
            self._library, "PMIx_Init"
        )

    def handle(self, name: str) -> Any:
        return self.abi.handle_type(self.constants[name])

    def admit_tools(self) -> None:
        """From now on, a profiler in LD_PRELOAD gets the calls that it wraps."""
        everywhere = ctypes.CDLL(None)
        if not settings.text("LD_PRELOAD"):
            return
        if not hasattr(everywhere, "PMPI_Init_thread"):  # A tool may leave the library to us.
            ctypes.CDLL(self.path, os.RTLD_GLOBAL | os.RTLD_LAZY)
        theirs, ours = (
            address_of(each, "PMPI_Init_thread") for each in (everywhere, self._library)
        )
        if theirs == ours:
            self._tools = everywhere
        else:
            other = file_of(everywhere, "PMPI_Init_thread")
            settings.explain(f"LD_PRELOAD is passed by, as it brings another MPI: {other}")

    @property
    def has_admitted_tools(self) -> bool:
        return self._tools is not None

    def _function(self, name: str) -> Any:
        return getattr(self._tools, name, None) or getattr(self._library, name)

    def address(self, function: str) -> int:
        return ctypes.cast(self._function(function), ctypes.c_void_p).value or 0

    def call(self, function: str, *arguments: object) -> None:
        if code := self._function(function)(*arguments):
            text = ctypes.create_string_buffer(_TEXT_BYTES)
            self._library.MPI_Error_string(code, text, ctypes.byref(ctypes.c_int()))
            raise Error(f"{function} failed in {self}: {text.value.decode(errors='replace')}")

    def ask(self, function: str, *arguments: object) -> int:
        """Calls a function whose last parameter returns an int."""
        answer = ctypes.c_int()
        self.call(function, *arguments, ctypes.byref(answer))
        return answer.value

    def initialize(self, launcher: Launcher | None) -> None:
        is_cut_off = launcher and (
            launcher.protocol == "pmi" or not self.vendor.starts_under(launcher)
        )
        if launcher and is_cut_off and launcher.pmi_socket_is_closed():
            raise Error(launcher.why_no_pmi())
        self.vendor.check(launcher)
        self.admit_tools()
        vendors.make_forks_safe()
        # Slingshot ends a job whose early messages fill the network card's matching table.
        os.environ.setdefault("FI_CXI_RX_MATCH_MODE", "hybrid")
        with settings.temporarily(**self.vendor.prepare(launcher)):
            level = self.constants[f"thread_{self.vendor.thread_level()}"]
            self.ask("MPI_Init_thread", None, None, level)

    def initialized(self) -> bool:
        return bool(self.ask("MPI_Initialized"))

    def finalized(self) -> bool:
        return bool(self.ask("MPI_Finalized"))

    def thread_level(self) -> str:
        names = {self.constants[f"thread_{name}"]: name for name in abi.THREAD_LEVELS}
        return names[self.ask("MPI_Query_thread")].upper()
