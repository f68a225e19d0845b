"""A mixture-of-experts layer: each token goes to the device that has its expert, and comes back.

mpiexec -n 4 python experts.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

TOKENS, WIDTH, EXPERTS = 96, 16, 12


def swap(numbers):
    return lax.all_to_all(numbers, "devices", 0, 0, tiled=True)


def exchange(rows, sizes, room):
    """Sends `sizes[d]` rows to each device d. Gives what has come, and how many from each."""
    due = swap(sizes)
    starts, places = jnp.cumsum(sizes) - sizes, swap(jnp.cumsum(due) - due)
    blank = jnp.zeros_like(rows, shape=(room, *rows.shape[1:]))
    return lax.ragged_all_to_all(rows, blank, starts, sizes, places, due, axis_name="devices"), due


def layer(experts, router, tokens):
    """`experts` and `tokens` are this device's own."""
    chosen = jnp.argmax(tokens @ router, axis=1)
    order = jnp.argsort(chosen)
    sizes = jnp.bincount(chosen // len(experts), length=lax.axis_size("devices"))
    guests, due = exchange(tokens[order], sizes, TOKENS)  # All tokens may choose one device.
    wishes, _ = exchange(chosen[order] % len(experts), sizes, TOKENS)
    answers = jnp.tanh(jnp.einsum("ti,tio->to", guests, experts[wishes]))
    returned, _ = exchange(answers, due, len(tokens))
    return returned[jnp.argsort(order)]


def main():
    mesh, split = Mesh(np.array(jax.devices()), "devices"), P("devices")
    random = np.random.default_rng(0)
    experts = random.standard_normal((EXPERTS, WIDTH, WIDTH), np.float32) / 4
    router = random.standard_normal((WIDTH, EXPERTS), np.float32)
    tokens = random.standard_normal((TOKENS, WIDTH), np.float32)
    experts, tokens = jax.device_put((experts, tokens), NamedSharding(mesh, split))
    apply = jax.shard_map(layer, mesh=mesh, in_specs=(split, P(), split), out_specs=split)

    @jax.jit
    @jax.value_and_grad
    def loss(experts, tokens):
        return jnp.mean((apply(experts, router, tokens) - jnp.sin(tokens)) ** 2)

    for _ in range(20):
        value, gradient = loss(experts, tokens)
        experts -= 20 * gradient
    return float(value)


if __name__ == "__main__":
    jax.distributed.initialize()
    value = main()
    if jax.process_index() == 0:
        print(f"loss after 20 steps: {value:.5f}")
