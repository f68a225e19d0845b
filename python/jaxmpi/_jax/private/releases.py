"""What differs between JAX's releases, for Python. xla_abi.h has the same for C++."""

import re
from typing import NamedTuple


def _numbers(version: str) -> tuple[int, ...]:
    """A nightly, such as 0.11.2.dev20260901, comes before its release."""
    release = tuple(map(int, re.findall(r"\d+", version)[:3]))
    return (*(*release, 0, 0)[:3], -is_prerelease(version))


def is_prerelease(version: str) -> bool:
    return bool(re.match(r"[\d.]+(dev|a|b|rc)", version))


class Releases(NamedTuple):
    """From the first to the last, both included."""

    first: str = "0"
    last: str = "999"

    def include(self, version: str) -> bool:
        return _numbers(self.first) <= _numbers(version) <= _numbers(self.last)


SUPPORTED = Releases(first="0.6.2")
# xla_abi.h holds for these. It is frozen, so this never grows.
KNOWN_SYMBOLS = Releases(SUPPORTED.first, "0.12.2")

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
# XLA takes a pass from Python.
REWRITES = Releases(first="0.10.2")
# XLA keeps a program's donations when it takes the program back from such a pass.
REWRITES_WITH_DONATIONS = Releases(first="0.11.0")
# XLA may give an FFT a gathered array that does not lie by rows, and then fails as it runs.
FFT_IN_ANY_LAYOUT = Releases(last="0.12.1")


def age_problem(version: str) -> str | None:
    if SUPPORTED.include(version):
        return None
    return f"jax {version} is older than {SUPPORTED.first}, the oldest that is supported"
