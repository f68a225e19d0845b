"""Shares a node's GPUs among the ranks that see them."""

import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .. import host, launchers, settings
from ..errors import Error
from ..launchers.launcher import Launcher
from . import discover, options
from .visible import visible_gpus

_KEY = "jaxmpi/gpus"


def share(process: int, seen: Mapping[int, Sequence[str]]) -> list[int]:
    """The indices, among those it sees, of a process's GPUs. `seen` covers the node's processes."""
    mine = seen[process]
    sharers = sorted(other for other, theirs in seen.items() if set(theirs) == set(mine))
    each = len(mine) // len(sharers)
    if each == 0:
        raise Error(
            f"{len(sharers)} ranks on this node see the same {len(mine)} GPU(s). Start at most "
            f"{len(mine)} rank(s) on it, request more GPUs, pass local_device_ids to share them "
            "on purpose, or set JAX_PLATFORMS=cpu."
        )
    # Ranks may see the same GPUs in different orders, so all go by the first one's.
    first = sharers.index(process) * each
    return sorted(mine.index(gpu) for gpu in seen[sharers[0]][first : first + each])


def share_alone(count: int, local_rank: int, local_size: int | None) -> list[int]:
    """The same for a rank that cannot ask the others, and so must assume that they see its GPUs."""
    each = max(1, count // local_size) if local_size else 1
    return [(local_rank * each + step) % count for step in range(each)]


class GpuChoice:
    """Make it before JAX's own detection overwrites the settings, and apply it once connected."""

    def __init__(self, config: Any, local_device_ids: object, registered: Iterable[str]) -> None:
        self._config, self._registered = config, list(registered)
        self._explicit = local_device_ids is not None or bool(
            os.environ.get("JAX_LOCAL_DEVICE_IDS")
        )
        values = config.values
        self._before = {
            v: values[name] for v in options.VENDORS if (name := options.setting(v)) in values
        }

    def apply(
        self, client: Any, process: int, processes: int, local_rank: int | None, timeout: float
    ) -> None:
        """Every process of the job must call this. `client` is JAX's distributed client."""
        launcher = launchers.detect()
        if launcher is None:
            return
        if launcher.size not in (None, processes):  # Some might never come to the barrier.
            return self.apply_alone(launcher)
        seen, folder = self._find(client), f"{_KEY}/{host.machine_id()}"
        if seen:
            client.key_value_set(f"{folder}/{process}", json.dumps([local_rank, seen]))
        client.wait_at_barrier(_KEY, int(timeout * 1000))
        entries = client.key_value_dir_get(folder) if seen else []
        node = {int(key.rpartition("/")[2]): json.loads(value) for key, value in entries}
        if launcher.size is None and node:
            on_node = max(launcher.ranks_on_node or 0, *((at or 0) + 1 for at, _ in node.values()))
            if len(node) < on_node:  # The others are in other jobs.
                return self.apply_alone(launcher)

        def pick(vendor: str) -> list[int]:
            return share(
                process, {other: each.get(vendor, []) for other, (_, each) in node.items()}
            )

        self._set(seen, pick, local_rank)

    def apply_alone(self, launcher: Launcher) -> None:
        """For a JAX job that is not the launcher's."""
        seen, place = self._find(None), (launcher.local_rank or 0, launcher.ranks_on_node)
        self._set(seen, lambda vendor: share_alone(len(seen[vendor]), *place), launcher.local_rank)

    def _find(self, client: Any) -> dict[str, list[str]]:
        usable = {} if self._explicit else discover.usable(self._config, self._registered)
        return {v: _seen(client, v, usable[v]) for v in usable if self._before.get(v) == "all"}

    def _set(
        self, seen: dict[str, list[str]], pick: Callable[[str], list[int]], local_rank: int | None
    ) -> None:
        if self._explicit:
            return
        for vendor, value in self._before.items():
            if seen.get(vendor):
                value = ",".join(map(str, pick(vendor)))
                settings.explain(f"{vendor} GPUs: {value} of the {len(seen[vendor])} that it sees")
            elif value == "all" and vendor not in seen and local_rank is not None:
                value = str(local_rank)  # As JAX does, for GPUs that cannot be found here.
            self._config.update(options.setting(vendor), value)


def _seen(client: Any, vendor: str, gpus: Sequence[discover.Gpu]) -> list[str]:
    cuda_list = settings.text("CUDA_VISIBLE_DEVICES")
    if vendor == "cuda" and cuda_list.startswith("MIG-"):
        entries = map(str.strip, cuda_list.split(","))
        slices = list(itertools.takewhile(lambda entry: entry.startswith("MIG-"), entries))
        return slices if discover.sees_several_slices() else slices[:1]
    uuids = [gpu.uuid for gpu in gpus]
    visible = visible_gpus(vendor, os.environ, uuids)
    if vendor == "rocm" and not visible and (hider := hidden_twice(os.environ, uuids)):
        _warn_once(client, hider)
    return [gpus[index].place for index in visible]


def hidden_twice(environ: Mapping[str, str], uuids: Sequence[str]) -> str | None:
    """A warning if a second variable repeats ROCr's list, which ROCr has renumbered by then."""
    second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
    value = environ.get("ROCR_VISIBLE_DEVICES")
    if value is None or value != environ.get(second) or visible_gpus("rocm", environ, uuids):
        return None
    if not visible_gpus("rocm", {"ROCR_VISIBLE_DEVICES": value}, uuids):
        return None
    return (
        f"ROCR_VISIBLE_DEVICES and {second} are both {value!r}, which leaves this task no GPU, "
        f"as ROCm applies one after the other. Unset {second} in each task."
    )


def _warn_once(client: Any, warning: str) -> None:
    try:
        if client:
            client.key_value_set(f"{_KEY}-warned", "1")
    except RuntimeError:
        return  # Another rank got there first.
    settings.say(warning)
