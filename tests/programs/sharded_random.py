"""Seeded random operations on sharded arrays, against one device and against XLA's own way.

Each argument names a case by its family and a number, as in `sort:3`. It needs six devices.

In a case with an even number the arrays are small, and a random plan is taken whatever it costs, so
that every plan's values are checked. With an odd number the costs decide, and the program may hold
and move little more than XLA's.
"""

import contextlib
import functools
import sys
import zlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import sharded_families as families
from common import report
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec, auto_axes
from sharded_families import FAMILIES, Draw

import jaxmpi
from jaxmpi._jax.operations.sharded import comparison, replace

EXACT = (families.sort, families.top_k, families.gather, families.scatter)
EXACT += (families.read_window, families.write_window, families.reshape, families.transition)
MUCH_FASTER = (families.scan, families.sort, families.top_k)
SMALL = 16 << 10  # The bytes that a plan's tables may add, whatever the arrays' sizes.


def in_a_loop(function):
    return lambda *arrays: lax.scan(lambda c, _: (c, function(*c)), arrays, length=2)[1]


def in_a_branch(function):
    def other(*arrays):
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))

    return lambda *arrays: lax.cond(jnp.all(arrays[-1] == 100), other, function, *arrays)


def batched(function):
    return lambda *arrays: jax.vmap(function)(
        *(jnp.stack([a, a[::-1] if a.ndim else a]) for a in arrays)
    )


def with_gradient(function):
    def weights(each):
        if not jnp.issubdtype(each.dtype, jnp.inexact):
            return np.zeros(each.shape, jax.dtypes.float0)
        return (jnp.arange(each.size) % 3).reshape(each.shape).astype(each.dtype)

    def both(*arrays):
        results, back = jax.vjp(function, *arrays)
        gradients = back(jax.tree.map(weights, results))
        return results, [each for each in gradients if each.dtype != jax.dtypes.float0]

    return both


def compare(got, want, is_exact):
    """A rounded result may have fewer bad numbers than on one device, but no others."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    for shard in got.addressable_shards:
        pair = [np.asarray(shard.data), np.asarray(want)[shard.index]]
        if not jnp.issubdtype(got.dtype, jnp.inexact):
            np.testing.assert_array_equal(*pair)
            continue
        a, b = (each.astype(complex) for each in pair)
        if is_exact:
            np.testing.assert_array_equal(a, b)
            continue
        scale = np.abs(np.nan_to_num(np.asarray(want).astype(complex), posinf=0, neginf=0))
        slack = 200 * jnp.finfo(got.dtype).eps * scale.max(initial=1)
        np.testing.assert_allclose(a[np.isfinite(b)], b[np.isfinite(b)], 0, slack)


def exported_for_any_batch(function, arrays):
    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *a.shape), a.dtype) for a in arrays]
    call = jax.export.export(jax.jit(jax.vmap(function)))(*shapes).call
    return lambda *given: jax.tree.map(lambda a: a[0], call(*(each[None] for each in given)))


class Case:
    def __init__(self, name):
        family, number = name.split(":")
        self.name, self.family = name, getattr(families, family)
        # The factor is fixed, so that adding a family leaves the others' cases as they are.
        self.seed = 16 * int(number) + FAMILIES.index(self.family)
        self.is_forced = int(number) % 2 == 0
        self.draw = draw = Draw(self.seed, most=1 << (11 if self.is_forced else 18))
        function, arrays, axis = self.family(draw)
        self.is_x64 = draw.of([False, True])
        self.context = draw.of([*["plain", "set_mesh", "explicit"] * 2, "exported"])
        self.whole_array_bytes = draw.of([SMALL, 16 << 20])
        is_finite = all(np.isfinite(each.astype(complex)).all() for each in arrays)
        is_smooth = all(each.dtype.itemsize >= 4 for each in arrays[:2])
        is_smooth &= is_finite and self.family is not families.triangular
        is_smooth &= getattr(function, "is_smooth", True)
        arounds = [None, None, in_a_loop, in_a_branch, batched] + [with_gradient] * 4 * is_smooth
        self.around = draw.of(arounds)
        self.function, self.arrays = self.around(function) if self.around else function, arrays
        favourites = (axis if each.shape == arrays[0].shape else 0 for each in arrays)
        self.shardings = list(map(draw.sharding, (each.ndim for each in arrays), favourites))

    def __str__(self):
        pairs = zip(self.arrays, self.shardings, strict=True)
        arrays = [(array.shape, str(array.dtype), sharding.spec) for array, sharding in pairs]
        around = self.around and self.around.__name__
        facts = self.context, around, f"x64={self.is_x64}", dict(self.draw.mesh.shape), arrays
        return f"case {self.name}: {facts}"

    def compile(self, on_shards):
        """Gives the program and its arguments. JAX places only arrays that the devices divide."""
        mesh, function = self.draw.mesh, self.function
        with jax.default_device(jax.local_devices()[0]):
            dtypes = [jax.dtypes.canonicalize_dtype(each.dtype) for each in self.arrays]
            if self.context == "exported":
                typed = map(jax.ShapeDtypeStruct, (each.shape for each in self.arrays), dtypes)
                function = exported_for_any_batch(function, list(typed))

        def sharded(*given):
            typed = list(map(jnp.astype, given, dtypes))
            return function(*lax.with_sharding_constraint(typed, [s.spec for s in self.shardings]))

        if self.context == "explicit":
            mesh = mesh.update(axis_types=(AxisType.Explicit,) * len(mesh.shape))
            program = auto_axes(sharded, out_sharding=PartitionSpec())
        elif self.context == "set_mesh":
            program = sharded
        else:

            def program(*given):
                with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                    return sharded(*given)

        placed = [place(a, mesh, s.spec) for a, s in zip(self.arrays, self.shardings, strict=True)]
        is_set = self.context in ("set_mesh", "explicit")
        with (
            mock.patch.object(replace, "on_shards", on_shards),
            jax.set_mesh(mesh) if is_set else contextlib.nullcontext(),
        ):
            return jax.jit(program).lower(*placed).compile(), placed

    def compile_ours(self):
        """Also gives whether an operation was replaced."""
        edits, on_shards = [], replace.on_shards

        def watched(module, limits, **more):
            limits = limits._replace(sharded_bytes=1 if self.is_forced else 1024)
            limits = limits._replace(whole_array_bytes=self.whole_array_bytes)
            edits.append(on_shards(module, limits, **more))
            return edits[-1]

        def preference(estimate):
            return zlib.crc32(f"{self.seed} {estimate.plan.name}".encode())

        forced = {"verdict": lambda *_: (True, "a test wants it"), "seconds_to_spare": preference}
        forcing = mock.patch.multiple(comparison, **forced)
        with forcing if self.is_forced else contextlib.nullcontext():
            return *self.compile(watched), any(edits)


def place(array, mesh, spec):
    array = array.astype("int8") if array.dtype == "int4" else array  # JAX cannot pass those.
    counts = [np.prod([mesh.shape[a] for a in np.ravel(axes or ())], dtype=int) for axes in spec]
    is_even = not np.remainder(array.shape, counts).any()
    sharding = NamedSharding(mesh, spec if is_even else PartitionSpec())
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def bytes_held(program):
    plan = program.memory_analysis()
    return plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes


def run_and_count(program, arrays):
    """Gives the results, and the bytes that this rank's collectives have moved for them."""

    def moved():
        return sum(each["bytes"] for each in jaxmpi.info()["traffic"].values())

    before, results = moved(), jax.block_until_ready(program(*arrays))
    return results, moved() - before


def check_shardings(case, ours, stock):
    """XLA may settle a conflict between the shardings of two operands either way."""
    if len(case.arrays) == 1:
        assert ours == stock, f"{ours} are not {stock}"
    elif case.family is not families.pairs:
        for one, other in zip(*map(jax.tree.leaves, (ours, stock)), strict=True):
            assert one.is_fully_replicated == other.is_fully_replicated, f"{one} is not {other}"


def has_collective(program):
    return "jaxmpi_begin" in program.as_text()


def check(case):
    """Gives whether an operation was replaced."""
    ours, placed, is_replaced = case.compile_ours()
    if not is_replaced:
        return False
    results, moved = run_and_count(ours, placed)
    is_exact = case.family in EXACT and case.around is not with_gradient
    expected = jax.jit(case.function)(*case.arrays)
    jax.tree.map(functools.partial(compare, is_exact=is_exact), results, expected)
    try:
        stock, _ = case.compile(lambda *_, **__: None)
    except jax.errors.JaxRuntimeError as error:
        if "hlo verifier" not in str(error):  # So fails XLA's own way on a few strided slices.
            raise
        return True
    check_shardings(case, ours.output_shardings, stock.output_shardings)
    assert has_collective(stock) or not has_collective(ours)
    if not case.is_forced:
        check_bytes_held(case, bytes_held(ours), bytes_held(stock), results)
    if not case.is_forced and case.whole_array_bytes > SMALL:  # Else it may spend time for room.
        check_bytes_moved(case, moved, run_and_count(stock, placed)[1])
    return True


def check_bytes_held(case, ours, stock, results):
    """A result that comes back whole is also held as a shard, while it is gathered."""
    whole = sum(each.nbytes for each in jax.tree.leaves(results) if each.is_fully_replicated)
    slack = 1.5 if case.family in MUCH_FASTER else 1.1
    assert ours <= slack * stock + whole / 2 + SMALL, f"it holds {ours}, and XLA's {stock}"


def check_bytes_moved(case, ours, stock):
    """To save work, an array may go there and back and then be gathered, where XLA only gathers."""
    slack = 6 if case.family in MUCH_FASTER else 3
    slack *= 2 if case.around is in_a_loop else 1  # XLA gathers once for both turns.
    assert ours <= slack * stock + 8 * SMALL, f"it moves {ours}, and XLA's {stock}"


def run(name):
    """Gives whether an operation was replaced."""
    case = Case(name)
    try:
        with jax.enable_x64(case.is_x64):
            return check(case)
    except Exception as error:
        error.add_note(str(case))
        raise


if __name__ == "__main__":
    jax.distributed.initialize()
    report(replaced=list(filter(run, sys.argv[1:])))
