"""Sharded operations among the rest of JAX, against NumPy. It needs eight devices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import check, report
from jax import lax
from jax.sharding import AxisType, NamedSharding, auto_axes
from jax.sharding import PartitionSpec as P
from sharded_memory import (
    BODIES,
    CUBE,
    LINE,
    ORDER,
    PENCILS,
    SLABS,
    N,
    check_close,
    largest_array,
    mesh_of,
    placed,
)

import jaxmpi


def is_replaced(function, *arrays):
    return "jaxmpi_counting_sort" in jax.jit(function).lower(*arrays).compile().as_text()


def explicit_axes():
    mesh = mesh_of(AxisType.Explicit)
    line, cube = placed(LINE, mesh, SLABS), placed(CUBE, mesh, PENCILS)
    with jax.set_mesh(mesh):
        for function, array, want in (
            (jnp.fft.rfftn, cube, np.fft.rfftn(CUBE)),
            (lambda x: lax.top_k(x, 4)[0], cube, np.sort(CUBE)[..., :-5:-1]),
            (auto_axes(jnp.sort, out_sharding=SLABS), line, np.sort(LINE)),
        ):
            compiled = jax.jit(function).lower(array).compile()
            assert largest_array(compiled) <= array.size // 8
            check_close(compiled(array), want)
            check_close(function(array), want)
        with pytest.raises(Exception, match="sharded") as refusal:
            jnp.sort(line)
        assert refusal.typename == "ShardingTypeError"


def outside_jit(line, order):
    check(line[order], LINE[ORDER])
    check(jnp.cumsum(order), np.cumsum(ORDER, dtype=np.int32))
    np.testing.assert_array_equal(jnp.argsort(line), np.argsort(LINE, kind="stable"))


def while_jax_traces(line, order):
    check(jax.grad(lambda x: x[order] @ line)(line), LINE[np.argsort(ORDER)])
    rows = jax.vmap(jnp.cumsum, axis_name="row")(jnp.stack([order, order]))
    check(rows, np.cumsum(ORDER, dtype=np.int32))

    def at_once():
        with jax.ensure_compile_time_eval():
            check(jnp.sort(order), np.arange(N, dtype=np.int32))
            check(order[order], ORDER[ORDER])

    jax.jit(at_once)()
    with jax.disable_jit():
        check(jnp.sort(-order), np.arange(1 - N, 1, dtype=np.int32))


def results_are_split_as_in_stock_jax(line, order):
    def results(x, i, bodies):
        whole = 2 * jnp.sort(x), jnp.cumsum(jnp.argsort(x)), jnp.fft.rfft(x), lax.top_k(x, N // 2)
        return whole, (x[i], jnp.cumsum(x), jnp.fft.fft(x), bodies[:, None] - bodies[None])

    whole, split = jax.jit(results)(line, order, placed(BODIES, line.sharding.mesh, SLABS))
    assert all(each.is_fully_replicated for each in jax.tree.leaves(whole))
    assert all(each.sharding.is_equivalent_to(line.sharding, each.ndim) for each in split)


def zeros_and_nans_keep_their_order(mesh):
    odd = np.array([0.0, -0.0, np.nan, -np.nan, 1], np.float32)[ORDER % 5]
    got = np.asarray(jnp.sort(placed(odd, mesh, SLABS)))
    np.testing.assert_array_equal(got.view("u4"), odd[np.argsort(odd, kind="stable")].view("u4"))


def others_are_left_to_xla(line, mesh):
    assert is_replaced(jnp.sort, line)
    assert not is_replaced(jnp.sort, placed(LINE[:1024], mesh, SLABS))
    assert not is_replaced(jnp.sort, placed(LINE, mesh, P()))
    by_hand = jax.shard_map(jnp.sort, mesh=mesh, in_specs=SLABS, out_specs=SLABS)
    assert not is_replaced(by_hand, line)
    assert "jaxmpi" not in jax.export.export(jax.jit(jnp.sort))(line).mlir_module()
    # It is a window as a cumsum's is, but starts from 5.
    window = functools.partial(lax.reduce_window, window_dimensions=(4096,), padding=[(4095, 0)])
    got = window(placed(ORDER[:4096], mesh, SLABS), np.int32(5), lambda a, b: jnp.maximum(a, b) | 1)
    check(got, np.maximum.accumulate(np.maximum(ORDER[:4096], 5)) | 1)


def whatever_the_script_has_set(line, order):
    with (
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.transfer_guard("disallow"),
        jax.checking_leaks(),
    ):
        got = jax.jit(lambda x, i: jnp.sort(x.at[i].min(x)), donate_argnums=0)(line, order)
    check(got, np.sort(np.minimum(LINE, LINE[np.argsort(ORDER)])))


def beside_effects(line):
    seen, total = [], jax.new_ref(jnp.zeros_like(line))

    @jax.jit
    @jax.checkpoint
    def inner(x):
        return lax.composite(lambda x: jnp.sort(lax.erf(x)), "test.sorted")(x)

    def noted(x, key):
        jax.debug.callback(seen.append, x[0])
        total[...] += inner(x)
        return jax.random.key_data(jax.random.split(key, N)[jnp.argsort(x)]), jax.lax.create_token()

    key = jax.random.key(0)
    got, _ = jax.jit(noted)(line, key)
    want = np.asarray(jax.random.key_data(jax.random.split(key, N)))
    check(got, want[np.argsort(LINE, kind="stable")])
    check_close(total[...], np.sort(jax.jit(lax.erf)(LINE)))
    jax.effects_barrier()
    assert seen == [LINE[0]] * (jax.process_index() == 0)


def a_function_serves_shard_map_too(line, mesh):
    wide = placed(np.tile(LINE, 8), mesh, SLABS)
    by_hand = jax.shard_map(jnp.sort, mesh=mesh, in_specs=SLABS, out_specs=SLABS)
    both = jax.jit(lambda a, b: (by_hand(a), jnp.sort(b)), out_shardings=NamedSharding(mesh, SLABS))
    jax.tree.map(check, both(wide, line), (np.tile(np.sort(LINE), 8), np.sort(LINE)))


jax.distributed.initialize()
mesh = mesh_of(AxisType.Auto)
line, order = placed(LINE, mesh, SLABS), placed(ORDER, mesh, SLABS)
explicit_axes()
outside_jit(line, order)
while_jax_traces(line, order)
results_are_split_as_in_stock_jax(line, order)
zeros_and_nans_keep_their_order(mesh)
others_are_left_to_xla(line, mesh)
a_function_serves_shard_map_too(line, mesh)
beside_effects(line)
whatever_the_script_has_set(line, order)
report(calls=jaxmpi.info()["traffic"]["shared_memory"]["calls"])
