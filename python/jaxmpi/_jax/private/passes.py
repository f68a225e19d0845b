"""Adds passes to XLA, and takes them out."""

import contextlib
from collections.abc import Callable, Iterator

from jaxmpi._jax.private.names import (
    module_of,
)
from jaxmpi._jax.private.protocols import CompileOptions


@contextlib.contextmanager
def without_pass(compile_options: CompileOptions, name: str) -> Iterator[None]:
    debug = compile_options.executable_build_options.debug_options
    if debug.xla_enable_hlo_passes_only:  # XLA aborts if it has both lists.
        yield
        return
    before = debug.xla_disable_hlo_passes
    debug.xla_disable_hlo_passes = f"{before},{name}".lstrip(",")
    try:
        yield
    finally:
        debug.xla_disable_hlo_passes = before


def add_hlo_pass(name: str, rewrite: Callable[[bytes], bytes | None]) -> None:
    passes = module_of("xla_transform")
    stage = passes.PipelineStage.POST_SCHEDULER
    passes.register_hlo_module_transformation(rewrite, name=name, stage=stage, platforms="cpu")


def remove_hlo_pass(name: str) -> None:
    passes = module_of("xla_transform")
    passes.clear_hlo_module_transformation(name, passes.PipelineStage.POST_SCHEDULER, "cpu")
