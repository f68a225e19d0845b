"""Keeps the traces of jax.profiler apart. JAX names each after its host, which ranks may share."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxmpi._bootstrap import settings
from jaxmpi._jax import changes
from jaxmpi._jax.private import names

_FOR_CHROME = ".trace.json.gz"
_ENDINGS = (".xplane.pb", _FOR_CHROME, ".json.gz")

_latest: list[Path] = []


@functools.cache
def keep_apart(rank: int) -> None:
    if name := names.missing_for_traces():
        return settings.explain(f"ranks may overwrite each other's traces: this JAX lacks {name}")
    export = changes.EXPORT_TRACE if names.EXPORTS_PROFILE_DATA else changes.STOP_TRACE
    export.wrap(functools.partial(_export, rank))
    changes.WRITE_FOR_PERFETTO.wrap(functools.partial(_write_for_perfetto, rank))


def _named_for(rank: int, name: str) -> str:
    ending = next((each for each in _ENDINGS if name.endswith(each)), "")
    return f"{name.removesuffix(ending)}-rank{rank}{ending}"


def _export(
    rank: int, original: Callable[..., Any], data: Any, folder: str, *args: Any, **kwargs: Any
) -> Any:
    _latest.clear()
    if "://" in folder:  # In a cloud, a file cannot be renamed.
        return original(data, folder, *args, **kwargs)
    os.makedirs(folder or os.curdir, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as own:
        result = original(data, own, *args, **kwargs)
        for file in sorted(filter(Path.is_file, Path(own).rglob("*"))):
            target = Path(folder, file.relative_to(own)).absolute()
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.name.endswith(_ENDINGS):
                target = target.with_name(_named_for(rank, file.name))
            _latest.append(file.replace(target))
    return result


def _write_for_perfetto(rank: int, original: Callable[[Any], Any], folder: Any) -> Any:
    """JAX expects to find just one trace."""
    trace = next((file for file in _latest if file.name.endswith(_FOR_CHROME)), None)
    if trace is None:
        return original(folder)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as own:
        link = Path(own, trace.relative_to(Path(folder).absolute()))
        link.parent.mkdir(parents=True)
        link.symlink_to(trace)
        written = Path(original(own))
        return written.replace(trace.with_name(_named_for(rank, written.name)))
