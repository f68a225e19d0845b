"""pbroadcast, ragged_all_to_all and device_put among JAX's other features, on two ranks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import RANK, check, jitted, mapped, report, rows, set_mesh, spread
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi
from jaxmpi._jax.private import contexts, releases


def swap(x, blank=None, size=1):
    """Row j of device i goes to row i of device j."""
    count = lax.axis_size("i")
    sizes, starts = jnp.full(count, size), jnp.arange(count) * (len(x) // count)
    places = jnp.full(count, starts[lax.axis_index("i")])
    blank = jnp.zeros_like(x) if blank is None else blank
    return lax.ragged_all_to_all(x, blank, starts, sizes, places, sizes, axis_name="i")


def square():
    return rows(jax.device_count()) + np.arange(jax.device_count(), dtype="f4")[:, None]


def gradients():
    x = square()
    exchange = jitted(lambda v: swap(v[0])[None])
    gradient = jax.jit(jax.grad(lambda v, w: (exchange(v) * w).sum()))
    check(gradient(spread(x), spread(x)), x.T)
    last = jitted(lambda v: lax.pbroadcast(v[0], "i", len(x) - 1)[None])
    got = jax.jit(jax.grad(lambda v: last(v).sum()))(spread(x[0]))
    check(got, len(x) * np.eye(len(x), dtype="f4")[-1])


def a_source_that_is_traced():
    if releases.Releases(first="0.12.0").include(jax.__version__):
        check(mapped(lambda v: lax.pbroadcast(v, "i", jnp.int32(1)), square()), square()[1])


def beside_other_collectives():
    """XLA may make one all-reduce of these, whose small arrays would be fused."""

    def step(_, v):
        return swap(v) + swap(2 * v) - lax.psum(v, "i")

    x = want = square()
    for _ in range(3):
        want = 3 * want.T - want.sum(0)
    for _ in range(2):
        check(mapped(lambda v: lax.fori_loop(0, 3, step, v[0])[None], x), want)


def keys():
    def move(v):
        own = jax.vmap(jax.random.key)(v[0])
        moved = lax.pbroadcast(swap(own, own), "i", 1)
        return jax.random.key_data(moved)[None, :, 1]

    x = square().astype("u4")
    check(mapped(move, x), x.T[1])


def the_same_on_every_device():
    """XLA works out an all-reduce of such arrays by itself, if it can."""
    count = jax.device_count()
    one, zero = np.eye(count, dtype="i4")[0], np.zeros(count, "i4")
    exchange = functools.partial(lax.ragged_all_to_all, axis_name="i")
    got = mapped(lambda v: exchange(one, one + 5, zero, zero, zero, zero)[None], rows(1))
    check(got, one + 5)


def under_pmap():
    x = square()
    own = x.reshape(jax.process_count(), -1, len(x))[RANK]
    got = jax.pmap(lambda v: lax.pbroadcast(swap(v), "i", 1), "i")(own)
    np.testing.assert_array_equal(got, np.broadcast_to(x.T[1], own.shape))


def with_an_explicit_axis():
    if releases.LATE_CONSTRAINTS.include(jax.__version__):
        with_an_automatic_axis(axis_types=(jax.sharding.AxisType.Explicit,) * 2)


def with_an_automatic_axis(**types):
    mesh = Mesh(np.reshape(jax.devices(), (2, -1)), ("i", "other"), **types)
    x = np.arange(64, dtype="f4").reshape(2, 2, 16)
    sharding = NamedSharding(mesh, P("i", None, "other"))
    specs = {"in_specs": P("i"), "out_specs": P("i"), "axis_names": {"i"}}
    exchange = jax.shard_map(
        lambda v, t: lax.ragged_all_to_all(v[0], v[0], *t[0], axis_name="i")[None],
        mesh=mesh,
        **specs,
    )
    tables = np.array([[[0, 1], [1, 1], [i, i], [1, 1]] for i in range(2)], "i4")
    given = jax.device_put((x, tables), (sharding, NamedSharding(mesh, P("i"))))
    if releases.LATE_CONSTRAINTS.include(jax.__version__):
        check(jax.jit(exchange, out_shardings=sharding)(*given), x.swapaxes(0, 1))
    else:
        with pytest.raises(jaxmpi.Error, match="Leave axis_names out"):
            jax.jit(exchange)(*given)


def only_the_pieces_travel():
    def moved(function):
        total = lambda: sum(path["bytes"] for path in jaxmpi.info()["traffic"].values())  # noqa: E731
        before = total()
        mapped(lambda v: function(v[0])[None], rows(1000 * jax.device_count())).block_until_ready()
        return total() - before

    padded = moved(lambda v: lax.all_to_all(v, "i", 0, 0, tiled=True))
    assert padded / 11 < moved(functools.partial(swap, size=100)) < padded / 9


def mistakes_in_the_source():
    count = jax.device_count()
    tables = [np.zeros(count + 1, "i4")] * 4
    for function, phrase in [
        (lambda v: lax.pbroadcast(v, "i", count), f"Pass one from 0 to {count - 1}"),
        (lambda v: swap(v[0], v[0].astype("i4"))[None], "differ only in their number of rows"),
        (lambda v: lax.ragged_all_to_all(v, v, *tables, axis_name="i"), "a multiple of it"),
    ]:
        with pytest.raises(jaxmpi.Error, match=phrase):
            mapped(function, square())


def transfers():
    if not releases.TRANSFERS.include(jax.__version__):
        return
    first, last = jax.devices()[0], jax.devices()[-1]
    start = contexts.on_one_device(first)
    tree = jax.jit(lambda: {"weak": 2.0, "key": jax.random.key(7)}, out_shardings=start)()
    with set_mesh(jax.make_mesh((jax.device_count(),), ("x",))):
        tree = jax.device_put(tree, last)
    assert tree["weak"].weak_type
    assert tree["weak"].sharding.device_set == tree["key"].sharding.device_set == {last}
    if RANK == 1:
        assert float(tree["weak"]) == 2
        assert jax.random.key_data(tree["key"]).tolist() == [0, 7]

    stage = jax.jit(lambda v: (v**2).sum())
    x = jax.device_put(np.float32([1, 2]), start)
    gradient = jax.grad(lambda v: stage(jax.device_put(v, contexts.on_one_device(last))))(x)
    assert gradient.sharding.device_set == {first}
    assert [shard.data.tolist() for shard in gradient.addressable_shards] == [[2, 4]] * (RANK == 0)

    # Each rank names another target.
    one_each = NamedSharding(Mesh(np.array([first, last]), "i"), P())
    own = NamedSharding(Mesh(np.array(jax.local_devices()), "i"), P("i"))
    check(jax.device_put(jax.device_put(square(), one_each), own), square())


CASES = [
    gradients,
    a_source_that_is_traced,
    beside_other_collectives,
    keys,
    the_same_on_every_device,
    under_pmap,
]
CASES += [with_an_explicit_axis]
CASES += [with_an_automatic_axis, only_the_pieces_travel, mistakes_in_the_source, transfers]

if __name__ == "__main__":
    jax.distributed.initialize()
    for case in CASES:
        case()
    report()
