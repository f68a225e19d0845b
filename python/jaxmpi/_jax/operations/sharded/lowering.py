"""Turns a rule's plan into StableHLO."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
from jax import lax
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jaxmpi._jax.operations.sharded import shards, stablehlo
from jaxmpi._jax.operations.sharded.propagation import Mesh, Split
from jaxmpi._jax.operations.sharded.rule import Array, Layout, Plan, Rule, Site
from jaxmpi._jax.private import contexts

_MOST_KEPT = 256

_lowered: dict[object, str | None] = {}  # A program often has one operation many times.


def replacement(rule: Rule, operation: Any, split: Split) -> str | None:
    """A module whose main function does the same, unless the rule has no plan."""
    key = stablehlo.signature_of(operation), stablehlo.steps_in(operation), split
    with contextlib.suppress(KeyError):
        return _lowered[key]
    site = Site(operation, split.operands, split.results)
    with _tracing(split.mesh):
        plan = rule.plan(site)
        text = plan and str(stablehlo.lower(functools.partial(_run, site, plan), site.operands))
    if len(_lowered) >= _MOST_KEPT:
        _lowered.clear()
    _lowered[key] = text
    return text


@contextlib.contextmanager
def _tracing(mesh: Mesh) -> Iterator[None]:
    """Whatever the script has set."""
    names, sizes = zip(*mesh.axes, strict=True)
    with (
        jax.sharding.use_abstract_mesh(AbstractMesh(sizes, names, (AxisType.Auto,) * len(names))),
        jax.disable_jit(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        contexts.tracing_constants(),
        contexts.using_x64(True),
    ):
        yield


def _run(site: Site, plan: Plan, *arrays: jax.Array) -> list[jax.Array]:
    made = jax.shard_map(
        lambda *local: jax.tree.leaves(plan.body(*local)),
        in_specs=tuple(map(_spec, plan.operands)),
        out_specs=list(map(_spec, plan.results)),
        check_vma=False,
    )(*map(_given, arrays, site.operands, plan.operands))
    return list(map(_taken, made, site.results, plan.results))


def _given(array: jax.Array, known: Array, layout: Layout) -> jax.Array:
    sizes = zip(shards.local_shape(known.shape, layout), map(shards.devices, layout), strict=True)
    return shards.resized(_moved(array, known.layout, layout), [a * b for a, b in sizes])


def _taken(array: jax.Array, known: Array, layout: Layout) -> jax.Array:
    return _moved(shards.resized(array, known.shape), layout, known.layout)


def _moved(array: jax.Array, source: Layout, target: Layout) -> jax.Array:
    """The constraints also keep a plan's layouts from spreading through the program."""
    for layout in dict.fromkeys(_steps(source, target)):
        array = lax.with_sharding_constraint(array, _spec(layout))
    return array


def _steps(layout: Layout, target: Layout) -> Iterator[Layout]:
    """One axis at a time. Given more, XLA may gather the whole array, or abort."""
    yield layout
    wanted = {axis: at for at, axes in enumerate(target) for axis in axes}
    held = {axis: at for at, axes in enumerate(layout) for axis in axes}
    for axis in (each for each in wanted | held if wanted.get(each) != held.get(each)):
        if axis in held:
            others = tuple(each for each in layout[held[axis]] if each != axis)
            yield shards.with_entry(layout, held[axis], (*others, axis))
            layout = shards.with_entry(layout, held[axis], others)
            if axis in wanted and (others or layout[wanted[axis]]):  # No plain all-to-all.
                yield layout
        if axis in wanted:
            layout = shards.with_entry(layout, wanted[axis], (*layout[wanted[axis]], axis))
        yield layout
    yield target


def _spec(layout: Layout) -> Any:
    return PartitionSpec(*(axes or None for axes in layout))
