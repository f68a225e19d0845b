"""What differs between JAX's releases, for Python. xla_abi.h has the same for C++."""

import re
from typing import NamedTuple


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


class Releases(NamedTuple):
    """From the first to the last, both included."""

    first: str = "0"
    last: str = "999"

    def include(self, version: str) -> bool:
        return _numbers(self.first) <= _numbers(version) <= _numbers(self.last)


SUPPORTED = Releases(first="0.6.2")
# xla_abi.h holds for these. It is frozen, so this never grows.
KNOWN_SYMBOLS = Releases(SUPPORTED.first, "0.12.2")

# A program's devices are its `device_list`, and before that its `device_assignment`.
DEVICE_LIST = Releases(first="0.7.0")
# initialize() takes `heartbeat_timeout_seconds`.
HEARTBEAT_TIMEOUT = Releases(first="0.7.0")
# An array, and a program, may be wholly on other processes.
TRANSFERS = Releases(first="0.7.1")
# XLA merges a program's all-reduces into one operation, whose arrays can then travel together.
COMBINER = Releases(first="0.7.2")
# device_put refuses a differing array on process 0 too.
REFUSES_EVERYWHERE = Releases(first="0.8.0")
# with_sharding_constraint works while a shard_map is being lowered.
LATE_CONSTRAINTS = Releases(first="0.8.1")
# XLA tells the kernel the names of its threads.
NAMED_THREADS = Releases(first="0.8.1")
# jax.set_mesh takes the place of jax.sharding.use_mesh.
SET_MESH = Releases(first="0.7.1")
# jax.enable_x64 takes the place of jax.experimental.enable_x64.
ENABLE_X64 = Releases(first="0.8.0")
# A plugin's client is made by a function of its own, and before that inside `register_plugin`.
PLUGIN_CLIENT = Releases(first="0.7.1")
# jax.pmap can compile programs by itself. Later it always goes through jax.jit.
OWN_PMAP = Releases(last="0.9.2")
# XLA takes a pass from Python.
REWRITES = Releases(first="0.10.2")
# XLA keeps a program's donations when it takes the program back from such a pass.
REWRITES_WITH_DONATIONS = Releases(first="0.11.0")
# The profiler hands a trace to Python, which then has it written.
PROFILE_DATA = Releases(first="0.12.0")
# The rule that lowers an all-reduce has another name.
ALL_REDUCE_RULE = Releases(first="0.11.1")
# JAX has `jax_enable_recoverability`.
RECOVERABILITY = Releases(first="0.7.1")


def age_problem(version: str) -> str | None:
    if SUPPORTED.include(version):
        return None
    return f"jax {version} is older than {SUPPORTED.first}, the oldest that is supported"
