"""Turns a plan into StableHLO."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import jax
from jax import lax
from jax.sharding import AbstractMesh, AxisType

from jaxmpi._jax.operations.sharded import resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Mesh, Plan, Site
from jaxmpi._jax.operations.sharded.shards import Spec
from jaxmpi._jax.private import contexts

_MOST_KEPT = 256

_lowered: dict[object, str] = {}  # A program often has one operation many times.


def replacement(site: Site, plan: Plan) -> str:
    """A module whose main function does what the operation does."""
    operation = stablehlo.signature_of(site.operation), stablehlo.steps_in(site.operation)
    key = operation, site.mesh, site.operands, site.results, plan.name
    if not (text := _lowered.get(key)):
        with tracing(site.mesh):
            run = functools.partial(_run, site.operands, site.results, plan)
            text = str(stablehlo.lower(run, site.operands))
        if len(_lowered) >= _MOST_KEPT:
            _lowered.clear()
        _lowered[key] = text
    return text


def all_gather(mesh: Mesh, array: Array, spec: Spec) -> str:
    """A module that gathers the array over the axes which the spec lacks.

    XLA's own all-gathers each get another channel. So it cannot see that two are equal, and
    computes twice whatever follows from them, which on one device it would do once.
    """
    source = tuple(
        (*kept, *(each for each in axes if each not in kept))
        for kept, axes in zip(spec, array.spec, strict=True)
    )

    def body(shard: jax.Array) -> jax.Array:
        for dim, (kept, axes) in enumerate(zip(spec, source, strict=True)):
            shard = lax.all_gather(shard, axes[len(kept) :], axis=dim, tiled=True)
        return shard

    with tracing(mesh):
        plan = Plan("gathering it", body, [source], [spec], Cost())
        run = functools.partial(_run, [array], [array.split_by(spec)], plan)
        return str(stablehlo.lower(run, [array]))


@contextlib.contextmanager
def tracing(mesh: Mesh) -> Iterator[None]:
    """The settings under which the rules run, whatever the script has set."""
    names, sizes = zip(*mesh.sizes, strict=True)
    with (
        jax.sharding.use_abstract_mesh(AbstractMesh(sizes, names, (AxisType.Auto,) * len(names))),
        jax.disable_jit(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        contexts.tracing_constants(),
        contexts.using_x64(True),
    ):
        yield


def _run(
    operands: Sequence[Array], results: Sequence[Array], plan: Plan, *arrays: jax.Array
) -> list[jax.Array]:
    body = plan.body
    assert body, "a plan without a body is left to XLA"
    made = jax.shard_map(
        lambda *local: jax.tree.leaves(body(*local)),
        in_specs=tuple(map(resharding.partition_spec, plan.operands)),
        out_specs=list(map(resharding.partition_spec, plan.results)),
        check_vma=False,
    )(*map(given_to_body, arrays, operands, plan.operands))
    return list(map(_taken_from_body, made, results, plan.results))


def given_to_body(array: jax.Array, known: Array, spec: Spec) -> jax.Array:
    """Split as the spec says, and padded so that all shards are equal."""
    sizes = zip(shards.local_shape(known.shape, spec), map(shards.devices, spec), strict=True)
    return shards.resized(resharding.moved(array, known.spec, spec), [a * b for a, b in sizes])


def _taken_from_body(array: jax.Array, known: Array, spec: Spec) -> jax.Array:
    return resharding.moved(shards.resized(array, known.shape), spec, known.spec)
