"""Data-parallel training, with a sharded Orbax checkpoint that is saved and restored.

    mpiexec -n 2 python train.py [--checkpoint FOLDER]

The folder must be one that all ranks see. Checkpoints need `pip install orbax-checkpoint`.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

SAMPLES, FEATURES, HIDDEN = 480, 24, 48


def loss(weights, x, y):
    return jnp.mean((jnp.tanh(x @ weights["hidden"]) @ weights["output"] - y) ** 2)


@jax.jit
def step(weights, x, y):
    value, gradients = jax.value_and_grad(loss)(weights, x, y)
    return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients), value


def save_and_restore(weights, folder):
    import orbax.checkpoint as ocp

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "weights", weights, force=True)
        checkpointer.wait_until_finished()
        shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, weights)
        return checkpointer.restore(folder / "weights", shapes)


def main(checkpoint=None):
    sharded = NamedSharding(Mesh(np.array(jax.devices()), "data"), P("data"))

    def shard(array):
        return jax.make_array_from_callback(array.shape, sharded, array.__getitem__)

    random = np.random.default_rng(0)
    x = random.standard_normal((SAMPLES, FEATURES), np.float32)
    x, y = shard(x), shard(np.sin(x[:, :1]) + 0.5 * x[:, 1:2])
    weights = {
        "hidden": shard(0.2 * random.standard_normal((FEATURES, HIDDEN), np.float32)),
        "output": shard(0.2 * random.standard_normal((HIDDEN, 1), np.float32)),
    }
    for number in range(1, 201):
        weights, value = step(weights, x, y)
        if number == 100 and checkpoint:
            weights = save_and_restore(weights, checkpoint.absolute())
        if number % 50 == 0 and jax.process_index() == 0:
            print(f"step {number}: loss {float(value):.6f}")
    return float(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--checkpoint", type=Path, help="a folder to save to and restore from")
    arguments = parser.parse_args()
    jax.distributed.initialize()
    main(arguments.checkpoint)
    if jax.process_index() == 0:
        backend = jax.config.jax_cpu_collectives_implementation
        print(f"{jax.process_count()} processes, backend: {backend}")
