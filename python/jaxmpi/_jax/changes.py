"""Every change that jaxmpi makes to a process.

docs/changes.md shows this table to administrators. tests/test_changes.py holds the page to the
table, and the table to what it can observe in a real job.
"""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from jaxmpi._jax.private import releases

When = Literal["python", "import", "initialize", "mpi", "client"]
Wrapper = Callable[..., Any]


class Change(NamedTuple):
    when: When
    names: tuple[str, ...]
    why: str
    needed_with: str

    def each(self) -> list["Change"]:
        """For a row whose names are different functions."""
        return [self._replace(names=(name,)) for name in self.names]

    def wrap(self, wrapper: Wrapper) -> Callable[..., Any]:
        """Replaces the function, under each of its names, by `wrapper(original, *arguments)`."""
        original = pkgutil.resolve_name(self.names[0])

        # A native method may have None for its name.
        known = [name for name in functools.WRAPPER_ASSIGNMENTS if getattr(original, name, None)]

        @functools.wraps(original, known)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        for name in self.names:
            owner, _, attribute = name.rpartition(".")
            holder = pkgutil.resolve_name(owner)
            is_static = isinstance(inspect.getattr_static(holder, attribute), staticmethod)
            setattr(holder, attribute, staticmethod(wrapped) if is_static else wrapped)
        return wrapped

    def wrap_property(self, wrapper: Wrapper) -> None:
        """Replaces it by one that gives `wrapper(original getter, instance)`."""
        owner, _, attribute = self.names[0].rpartition(".")
        original = pkgutil.resolve_name(self.names[0]).fget

        def get(instance: Any) -> Any:
            return wrapper(original, instance)

        setattr(pkgutil.resolve_name(owner), attribute, property(get))

    def wrap_call(self, wrapper: Wrapper, *parameters: str) -> None:
        """The wrapper takes the whole original call, and then those of its arguments.

        It may replace arguments of the call by name.
        """
        signature = inspect.signature(pkgutil.resolve_name(self.names[0]))

        def adapted(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)

            def call(**replaced: Any) -> Any:
                bound.arguments.update(replaced)
                return original(*bound.args, **bound.kwargs)

            return wrapper(call, *(bound.arguments[each] for each in parameters))

        self.wrap(adapted)


ALL: list[Change] = []
_WITH_SYMBOLS = f"a jaxlib up to {releases.KNOWN_SYMBOLS.last} that has its symbol table"
_UNREWRITTEN = "a program that is not rewritten"


def _row(when: When, names: str, why: str, needed_with: str = "") -> Change:
    ALL.append(Change(when, tuple(names.split()), why, needed_with))
    return ALL[-1]


_row("python", "sys.meta_path", "One import hook waits for `import jax`, and then removes itself.")
_row(
    "python",
    "sitecustomize",
    "If jaxmpi is installed in a folder on `PYTHONPATH`, this module installs the hook. It then "
    "runs the site's own `sitecustomize`.",
)

_row(
    "import",
    "MPITRAMPOLINE_DELAY_INIT",
    "Set only while jaxlib loads, so that jaxlib does not load an MPI library yet.",
)
INITIALIZE = _row(
    "import",
    "jax.distributed.initialize jax._src.distributed.initialize",
    "This is where jaxmpi starts.",
)
CPU_CLIENT = _row(
    "import",
    "jax._src.xla_bridge.make_cpu_client",
    "After `initialize()`, or under `jaxmpi run`, it gives the CPU client jaxmpi's collectives. "
    "Otherwise it only notes which line first used JAX, so that a later `initialize()` can name "
    "that line in its error.",
)
MAKE_MESH = _row(
    "import",
    "jax.make_mesh",
    "Under a launcher, it accepts CPU devices of several nodes, which JAX refuses.",
)
_row(
    "import",
    "jax._src.config.cpu_collectives_implementation",
    "A hook notes whether the script has chosen its collectives.",
)
_row(
    "import",
    "atexit",
    "At exit, a handler waits for the other ranks and finalizes MPI, if the script has called "
    "`initialize()`.",
)

PLUGIN_OPTIONS = _row(
    "initialize",
    "jax._src.xla_bridge._options_from_jax_configs",
    "It accepts spaces in a list of GPUs. If it cannot read the list, its error names the setting.",
    "a jax that lacks our patches",
)
PLUGIN_CLIENT, REGISTER_PLUGIN = _row(
    "initialize",
    "jax._src.xla_bridge.make_pjrt_c_api_client jax._src.xla_bridge.register_plugin",
    "They pass the list of GPUs to JAX's GPU plugin. JAX loses that list in a distributed job.",
    "a jax that lacks our patches",
).each()
ARRAY_VALUE = _row(
    "initialize",
    "jaxlib._jax.ArrayImpl._value",
    "JAX's error for the values of an array that spans ranks names `jaxmpi.gather`. Under "
    "`jaxmpi run --initialize`, the values are gathered instead.",
)
ITERATE_ARRAY = _row(
    "initialize",
    "jaxlib._jax.ArrayImpl.__iter__",
    "A loop can go over the rows of an array that spans ranks.",
    "`jaxmpi run --initialize`",
)
PRINT_ARRAY = _row(
    "initialize",
    "jaxlib._jax.ArrayImpl.__repr__ jaxlib._jax.ArrayImpl.__str__ jaxlib._jax.ArrayImpl.__format__",
    "They show the shape and type of such an array, and never gather it.",
    "`jaxmpi run --initialize`",
)
SHUTDOWN = _row(
    "initialize",
    "jax._src.distributed.global_state.shutdown",
    "`shutdown()` waits for unfinished work. A rank that fails after it still ends the job.",
)
_row(
    "initialize",
    "jax._src.distributed.global_state.preemption_sync_manager",
    "It notes whether the script calls `reached_preemption_sync_point`. Such a script handles "
    "SIGTERM itself, so the signal must not end the job.",
)
_row(
    "initialize",
    "jax._src.distributed.global_state.service grpc_proxy",
    "Process 0 starts the coordinator's gateway as a separate process, and ends it with the "
    "coordinator. The variable makes JAX's client send the job's key to the gateway, and is set "
    "only while JAX connects.",
)
_row(
    "initialize",
    "RLIMIT_NOFILE",
    "Process 0 raises its limit on open files, if that leaves no room for every rank's connection.",
)
_row(
    "initialize",
    "fwrite",
    "jaxmpi watches jaxlib's log for a lost heartbeat or coordinator. It then prints one line "
    "that names the cause, in place of XLA's message.",
)
_row(
    "initialize",
    "sys.excepthook SystemExit.code os._exit",
    "They tell jaxmpi that the script has failed, and with which status.",
)
_row(
    "initialize",
    "sys.exit",
    "It always creates a `SystemExit` object, as later Pythons do, so that jaxmpi sees the exit "
    "status.",
    "Python 3.11",
)
_row(
    "initialize",
    "sys.stdout",
    "It writes each line at once, so that no line is lost when the job is ended.",
)
_row(
    "initialize",
    "_JAXMPI_RANK_PID",
    "It tells the rank's child processes, which inherit the launcher's variables, that they are "
    "not ranks themselves.",
)
_row(
    "initialize",
    "os.register_at_fork",
    "A forked child closes the rank's own sockets.",
)
EXPORT_TRACE, STOP_TRACE, WRITE_FOR_PERFETTO = _row(
    "initialize",
    "jaxlib._profiler.export_to_xprof jaxlib._profiler.ProfilerSession.stop_and_export "
    "jax._src.profiler._write_perfetto_trace_file",
    "The files of `jax.profiler.trace` get the rank into their names, where ranks share a node.",
).each()
_row(
    "initialize",
    "no_grpc_proxy jax_check_proxy_envs",
    "The coordinator is reached without a proxy, so JAX need not warn of one.",
)
_row(
    "initialize",
    "jax_cuda_visible_devices jax_rocm_visible_devices jax_oneapi_visible_devices",
    "They name the rank's share of the GPUs, unless you have set them.",
)

_row(
    "mpi",
    "SIGINT _signal.signal",
    "The first Ctrl-C goes to the script, and the second ends the job, whichever handler "
    "the script sets.",
)
_row(
    "mpi",
    "SIGTERM",
    "The script's handler and JAX's both get it. It ends the job unless the script has a handler "
    "or calls `reached_preemption_sync_point`.",
)
_row(
    "mpi",
    "SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGPIPE SIGSYS SIGTRAP SIGPWR SIGPROF "
    "SIGVTALRM",
    "If the script has no handler for one of these, jaxmpi prints which rank the signal has ended.",
)
_row(
    "mpi",
    "SIGSEGV SIGBUS SIGILL SIGFPE SIGABRT",
    "jaxmpi prints which rank has crashed. A handler that was set earlier still runs, and nothing "
    "is printed if that one recovers.",
)
_row(
    "mpi",
    "OMP_NUM_THREADS",
    "Unless you have set it, it is the rank's share of the cores. BLAS and OpenMP libraries that "
    "are already loaded get that number too.",
    "ranks that share cores",
)
_row(
    "mpi",
    "KMP_DUPLICATE_LIB_OK",
    "jaxmpi finds the loaded BLAS and OpenMP libraries with threadpoolctl, which sets this "
    "variable unless you have.",
    "ranks that share cores",
)
_row(
    "mpi",
    "MPI_COMM_SELF",
    "An attribute on it tells jaxmpi if you call `MPI_Finalize` yourself, so that the monitor "
    "stops using MPI.",
    "several nodes",
)
_row("mpi", "MPI4PY_LIBMPI", "Unless you have set it, it makes mpi4py load the same library.")
_row(
    "mpi",
    "MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS",
    "Unless you have set it, it shrinks MPICH's buffers when `/dev/shm` has little room.",
    "MPICH 5",
)
_row(
    "mpi",
    "FI_PROVIDER_PATH",
    "Unless you have set it, it names the network drivers that came with the library.",
    "Intel MPI",
)
_row(
    "mpi",
    "RDMAV_FORK_SAFE FI_EFA_FORK_SAFE CXI_FORK_SAFE CXI_FORK_SAFE_HP",
    "They make a fork safe on InfiniBand, EFA and Slingshot. If you set any of them to 0, jaxmpi "
    "sets none of them.",
)
_row(
    "mpi",
    "FI_CXI_RX_MATCH_MODE",
    "Unless you have set it, it is `hybrid`, so that Slingshot survives many early messages.",
)
_row(
    "mpi",
    "MV2_ENABLE_AFFINITY MVP_ENABLE_AFFINITY",
    "It is 0 while MPI starts, or the library would refuse threads.",
    "MVAPICH 2 and 3",
)
_row(
    "mpi",
    "MPICH_GPU_SUPPORT_ENABLED",
    "It is 0 while MPI starts, unless the GTL library is loaded, without which MPI would abort.",
    "Cray's MPI",
)
_row(
    "mpi",
    "I_MPI_PMI_LIBRARY",
    "Unless you have set it, it names the `libpmi2` beside `srun` while MPI starts.",
    "Intel MPI under `srun`",
)
_row(
    "mpi", "jax_cpu_collectives_implementation", "It becomes `mpi`, unless you have chosen another."
)
START_THREAD, SUBMIT = _row(
    "mpi",
    "threading.Thread.start concurrent.futures.thread.ThreadPoolExecutor.submit",
    "They note which line starts a thread or a task, so that its runs meet those of its "
    "counterpart on the other ranks.",
).each()

_row(
    "client",
    "MPITRAMPOLINE_LIB MPITRAMPOLINE_DLOPEN_MODE MPITRAMPOLINE_PRELOAD",
    "Set only for a moment, so that jaxlib's own MPI calls come to jaxmpi. If jaxlib is a nightly "
    "or newer than 0.12.2, or is stripped, and a launcher has started the process, they may also "
    "be set while jaxlib loads.",
)
_row(
    "client",
    "xla::cpu::MpiCollectives xla::cpu::MpiCommunicator xla::cpu::*Thunk "
    "xla::ifrt::PjRtLoadedExecutable",
    "Thirteen of jaxlib's methods are redirected in memory. That is how jaxmpi learns each "
    "collective's devices, type and size, and which run it belongs to.",
    _UNREWRITTEN,
)
_row(
    "client",
    "Eigen::ThreadPoolTempl",
    "If the script runs programs from a second thread, XLA's pool gets 32 more threads. A program "
    "that waits for other ranks then does not hold up the rest.",
    _WITH_SYMBOLS,
)
_row(
    "client",
    "posix_memalign free",
    "jaxlib's allocations of 4 MiB or more get huge pages, and a node keeps up to 512 MiB of "
    "freed buffers for reuse. If an allocation fails, jaxmpi notes its size for the error "
    "message. Other libraries' allocations are not affected.",
)
_row(
    "client",
    "MPI_Recv",
    "When ScaLAPACK receives from any source, jaxmpi first probes for the sender. MPICH 5 on UCX "
    "would otherwise lose the message.",
    "a program that calls ScaLAPACK, on an MPI other than Open MPI",
)
_row(
    "client",
    "PJRT_NPROC",
    "Set only while the client is made, so that ranks that share cores do not each start a thread "
    "for every core.",
)
ASSERT_EQUAL = _row(
    "client",
    "jax.experimental.multihost_utils.assert_equal",
    "When `device_put` calls it, it compares digests of the ranks' arrays, not whole copies.",
)
DEVICE_PUT = _row(
    "client",
    "jax._src.dispatch._device_put_sharding_impl",
    "It moves an array to the devices of other processes, unless you have given JAX a "
    "`jax_cross_host_transfer_socket_address`.",
    f"jax from {releases.TRANSFERS.first}",
)
_row(
    "client",
    "jax.lax.pbroadcast jax.lax.ragged_all_to_all",
    "Each gets a rule by which JAX compiles it for CPU devices.",
)
*_, CALL_COMPILED = _row(
    "client",
    "jaxlib._jax.PjitFunction jaxlib._jax.PmapFunction jax._src.stages.Compiled.call",
    "A call of a compiled function notes its line, and which arrays it takes and gives.",
).each()
BUILD_ARRAY, PLACE_ARRAY = _row(
    "client",
    "jaxlib._jax.ArrayImpl.__init__ jaxlib.xla_client.batched_device_put",
    "They note which line builds an array that spans ranks. The note is dropped with the array.",
).each()
CHECK_NANS = _row(
    "client",
    "jax._src.dispatch._check_special",
    "Under `jax_debug_nans`, JAX runs a function again to find where a NaN arose. jaxmpi prevents "
    "that if the function has collectives, as the other ranks would not take part.",
)
BUILD_PROGRAM, BUILD_PMAP = _row(
    "client",
    "jax._src.interpreters.pxla.UnloadedMeshExecutable.from_hlo "
    "jax._src.interpreters.pxla.UnloadedPmapExecutable.from_hlo",
    "They see each program that spans ranks before XLA compiles it. They take its digest for "
    "pairing, move its FFTs, sorts and indexing to the shards, and make the other edits that "
    "`_jax/compiler/stablehlo_rewrites` explains, which avoid bugs and slow code in XLA.",
).each()
LOAD_PROGRAM, LOAD_PMAP = _row(
    "client",
    "jax._src.interpreters.pxla.UnloadedMeshExecutable.load "
    "jax._src.interpreters.pxla.UnloadedPmapExecutable.load",
    "They note the name and the collectives of a program that spans ranks, so that the ranks can "
    "compare them.",
).each()
COMPILE, FAST_PATH = _row(
    "client",
    "jax._src.compiler.backend_compile_and_load "
    "jax._src.interpreters.pxla.MeshExecutableFastpathData",
    "They replace a program's collectives with calls of jaxmpi, and tell jaxmpi each time that "
    "the program is launched.",
    f"jax from {releases.REWRITES.first}",
).each()
CACHE_KEY, CACHE_KEY_OF_DEVICES = _row(
    "client",
    "jax._src.cache_key.get jax._src.cache_key._hash_accelerator_config",
    "A key in the compilation cache depends on the kind of CPU, and not on the process.",
).each()
CACHE_WRITE, CACHE_PUT = _row(
    "client",
    "jax._src.compiler._cache_write jax._src.lru_cache.LRUCache.put",
    "Any rank may add a program that the cache lacks. The entry is written under another name and "
    "then renamed, so no rank reads half of it.",
).each()
