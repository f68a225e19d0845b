"""Lists the machine's GPUs from what their drivers publish."""

import contextlib
import ctypes
import importlib.util
import os
import pkgutil
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
RENDER_DEVICES = Path("/dev/dri")
NVIDIA_GPUS = Path("/proc/driver/nvidia/gpus")
_FIRST_DRIVER_FOR_SEVERAL_SLICES = 570


class Gpu(NamedTuple):
    uuid: str
    place: str  # Tells it from the machine's others, which a UUID may not.


def present(vendor: str) -> list[Gpu]:
    return _rocm() if vendor == "rocm" else _nvml() or _nvidia_procfs()


def sees_several_slices() -> bool:
    """Whether NVIDIA's driver shows a process more than the first of its MIG slices."""
    with contextlib.suppress(OSError):
        if found := re.search(r" (\d{3,})\.\d", NVIDIA_GPUS.with_name("version").read_text()):
            return int(found[1]) >= _FIRST_DRIVER_FOR_SEVERAL_SLICES
    return True


def usable(config: Any, registered: Iterable[str]) -> dict[str, list[Gpu]]:
    """The GPUs of each vendor that JAX is going to use. `registered` are its backends so far."""
    platforms = set(re.findall(r"\w+", (config.jax_platforms or "gpu").lower()))
    found = {}
    for vendor, driver in (("cuda", NVIDIA_GPUS), ("rocm", KFD_NODES)):
        wanted = platforms & {vendor, "gpu"} and driver.is_dir()
        if wanted and _has_plugin(vendor, registered) and (gpus := present(vendor)):
            found[vendor] = gpus
    return found


def _has_plugin(vendor: str, registered: Iterable[str]) -> bool:
    """JAX loads its plugins only after the job has formed, so look where it will."""
    from importlib.metadata import entry_points

    names = [*registered, os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS", "")]
    if namespace := importlib.util.find_spec("jax_plugins"):
        names += [
            found.name for found in pkgutil.iter_modules(namespace.submodule_search_locations)
        ]
    if any(vendor in name for name in names):
        return True
    return any(vendor in point.name + point.value for point in entry_points(group="jax_plugins"))


def _rocm() -> list[Gpu]:
    gpus = []
    nodes = [node for node in KFD_NODES.glob("*") if node.name.isdecimal()]
    for node in sorted(nodes, key=lambda node: int(node.name)):
        try:
            text = (node / "properties").read_text()
        except OSError:
            continue  # A control group hides it.
        facts = {name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d+)", text)}
        render = RENDER_DEVICES / f"renderD{facts.get('drm_render_minor')}"
        # A container sees every GPU here, but gets the device files of its own alone.
        withheld = RENDER_DEVICES.is_dir() and not os.access(render, os.R_OK | os.W_OK)
        if facts.get("simd_count") and not withheld:
            unique = facts.get("unique_id")
            gpus.append(Gpu(f"GPU-{unique:016x}" if unique else "GPU-XX", node.name))
    return gpus


def _nvml() -> list[Gpu]:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    if nvml.nvmlInit_v2():
        return []
    gpus = []
    count, device, uuid = ctypes.c_uint(), ctypes.c_void_p(), ctypes.create_string_buffer(96)
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        denied = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
        if not denied and not nvml.nvmlDeviceGetUUID(device, uuid, len(uuid)):
            gpus.append(Gpu(uuid.value.decode(), uuid.value.decode()))
    nvml.nvmlShutdown()
    return gpus


def _nvidia_procfs() -> list[Gpu]:
    gpus = []
    for folder in sorted(NVIDIA_GPUS.glob("*")):  # Named by PCI address.
        with contextlib.suppress(OSError):
            if found := re.search(r"GPU UUID:\s*(\S+)", (folder / "information").read_text()):
                gpus.append(Gpu(found[1], folder.name))
    return gpus
