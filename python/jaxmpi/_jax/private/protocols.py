"""The types of JAX's private objects, for the reader and for mypy.

Each lists only the members that jaxmpi uses. `names.py` checks that this JAX has them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import jax
    import numpy as np

# One axis of a mesh, or several, as JAX's collectives take them.
AxisName = str | tuple[str, ...]


class Shaped(Protocol):
    """An array, or the description of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...


class AbstractArray(Shaped, Protocol):
    """JAX's ShapedArray. Lists of these may also hold tokens, which have no `dtype`."""

    size: int


class DeviceList(Protocol):
    """The devices of a program, in their order."""

    is_fully_addressable: bool
    addressable_device_list: DeviceList

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[jax.Device]: ...


class Client(Protocol):
    """jaxlib's Client, which JAX also calls a backend."""

    def devices(self) -> list[jax.Device]: ...
    def local_devices(self) -> list[jax.Device]: ...
    def device_count(self) -> int: ...
    def process_index(self) -> int: ...
    def deserialize_executable(
        self,
        serialized: bytes,
        devices: DeviceList,
        options: CompileOptions,
        callbacks: Sequence[HostCallback],
    ) -> XlaExecutable: ...


class HostCallback(Protocol):
    """A function of the script that a program calls, as JAX has wrapped it."""

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]: ...


class MpiCollectives(Protocol):
    """XLA's own collectives over MPI."""

    def Init(self) -> None: ...


class DebugOptions(Protocol):
    xla_disable_hlo_passes: str
    xla_enable_hlo_passes_only: str


class BuildOptions(Protocol):
    debug_options: DebugOptions


class CompileOptions(Protocol):
    executable_build_options: BuildOptions


class ShapePolymorphism(Protocol):
    uses_dim_vars: bool


class HloModule(Protocol):
    def as_serialized_hlo_module_proto(self) -> bytes: ...
    def to_string(self) -> str: ...


class XlaExecutable(Protocol):
    """jaxlib's LoadedExecutable: what XLA has compiled."""

    fingerprint: bytes
    execute_sharded: Callable[..., object]

    def hlo_modules(self) -> list[HloModule]: ...
    def local_devices(self) -> list[jax.Device]: ...
    def serialize(self) -> bytes: ...


class DebugInfo(Protocol):
    func_src_info: str  # As in "step at job.py:12".


class Arguments(Protocol):
    """All of a function's arguments, also those that the program does not use."""

    in_avals: Sequence[AbstractArray]
    debug_info: DebugInfo


class Unloaded(Protocol):
    """An executable with all that JAX knows of it. JAX serializes it in this form."""

    backend: Client
    keepalive: Sequence[object] | None


class UnloadedJit(Unloaded, Protocol):
    """JAX's UnloadedMeshExecutable."""

    name: str
    xla_executable: XlaExecutable
    all_args_info: Arguments | None
    input_avals: Sequence[AbstractArray]
    output_avals: Sequence[AbstractArray]
    input_shardings: Sequence[jax.sharding.Sharding]
    output_shardings: Sequence[jax.sharding.Sharding]


class UnloadedPmap(Unloaded, Protocol):
    """JAX's UnloadedPmapExecutable, in the releases that have a pmap of their own."""

    compiled: XlaExecutable
    jaxpr_debug_info: DebugInfo
    local_input_avals: Sequence[AbstractArray]
    local_output_avals: Sequence[AbstractArray]


class PmapCall(Protocol):
    """JAX's ParallelCallableInfo."""

    backend: Client
    devices: Sequence[jax.Device] | None


class PmapShards(Protocol):
    """JAX's ShardInfo."""

    num_local_shards: int
    num_global_shards: int


class Launcher(Protocol):
    """JAX's ExecuteReplicated, which starts a run from Python."""

    has_host_callbacks: bool
    xla_executable: object  # We may put a stand-in here.


class Loaded(Protocol):
    """JAX's MeshExecutable or PmapExecutable, which is ready to run."""

    xla_executable: XlaExecutable
    unsafe_call: Launcher
    build_unsafe_call: Callable[[], Callable[..., object]]


class LoweringParameters(Protocol):
    for_export: bool


class ModuleContext(Protocol):
    backend: Client | None
    lowering_parameters: LoweringParameters

    def add_keepalive(self, note: object) -> None: ...


class LoweringContext(Protocol):
    """JAX's LoweringRuleContext, the first argument of a rule that lowers a primitive."""

    module_context: ModuleContext


class Primitive(Protocol):
    def bind(self, *arrays: jax.Array, **parameters: object) -> jax.Array: ...
    def def_abstract_eval(self, rule: Callable[..., AbstractArray]) -> object: ...


class CopySemantics(Protocol):
    """A member of the enum by which device_put says whether it may reuse its argument."""

    name: str
