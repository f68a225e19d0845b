"""A script for one process, which knows of no ranks: laptop.py FOLDER"""

import io
import os
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

FIELD = np.random.default_rng(0).integers(0, 64, (48, 96)).astype("f4")
rows = NamedSharding(Mesh(np.array(jax.devices()), "x"), P("x"))


def smooth():
    u = jax.device_put(FIELD, rows)
    return (jnp.roll(u, 1, 0) + 2 * u + jnp.roll(u, -1, 0)) / 4


def look():
    expected = (np.roll(FIELD, 1, 0) + 2 * FIELD + np.roll(FIELD, -1, 0)) / 4
    closed_over, traced = smooth(), smooth()
    first, second = jnp.stack([smooth(), -smooth()])
    half = NamedSharding(Mesh(np.array(jax.devices()[:2]), "x"), P(None, "x"))
    explicit = jax.make_mesh(
        (jax.device_count(),), ("x",), axis_types=(jax.sharding.AxisType.Explicit,)
    )
    ways = [
        list(jax.device_put(expected, NamedSharding(explicit, P("x")))),
        jax.pure_callback(np.abs, smooth(), smooth()),
        np.asarray(smooth()),
        jax.device_get({"u": smooth()})["u"],
        smooth().tolist(),
        pickle.loads(pickle.dumps(smooth())),
        (first - second) / 2,
        jax.jit(lambda zero: closed_over + zero)(0),
        jax.jit(lambda zero: np.asarray(traced) + zero)(0),
        jax.make_array_from_callback(FIELD.shape, half, expected.__getitem__, dtype="f4"),
    ]
    for values in ways:
        np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal((u := smooth())[u > 40], expected[expected > 40])


def plot(folder):
    import scipy.ndimage
    from matplotlib.figure import Figure

    figure, picture = Figure((6, 2), 50), io.BytesIO()
    left, middle, right = figure.subplots(1, 3)
    left.imshow(smooth()), left.contour(scipy.ndimage.gaussian_filter(smooth(), 3))
    middle.plot(smooth().mean(1)), right.hist(smooth().ravel())
    figure.savefig(picture, format="png")
    Path(folder, f"{os.getpid()}.png").write_bytes(picture.getvalue())


look()
if sys.argv[1:]:
    plot(sys.argv[1])
