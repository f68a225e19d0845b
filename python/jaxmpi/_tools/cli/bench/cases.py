"""What is timed: each collective's input and right answer, and the training step."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Array = np.ndarray[Any, Any]
Run = Callable[[int], object]  # Repeats the operation so many times.

_WIDTH, _LAYERS, _BATCH = 1024, 4, 8
TRAIN_BYTES = 4 * _LAYERS * _WIDTH**2


@dataclasses.dataclass(frozen=True)
class Case:
    operation: str
    dtype: np.dtype[Any]
    count: int  # Elements in the larger of a rank's input and output.
    rank: int
    ranks: int

    def input(self, rank: int | None = None) -> Array:
        """Small whole numbers, whose sums are exact in every type."""
        rank = self.rank if rank is None else rank
        count = self.count // self.ranks if self.operation == "all_gather" else self.count
        return self._values(rank, 0, count)

    def _values(self, rank: int, start: int, count: int) -> Array:
        period = (np.arange(start, start + 251) % 251 + rank) % max(251, self.ranks) < 3
        return np.tile(period.astype(self.dtype), count // 251 + 1)[:count]

    def expected(self) -> Array:
        everyone, block = range(self.ranks), self.count // self.ranks
        if self.operation == "permute":
            return self.input((self.rank - 1) % self.ranks)
        if self.operation == "all_gather":
            return np.concatenate([self.input(rank) for rank in everyone])
        if self.operation == "all_to_all":
            return np.concatenate([self._values(r, self.rank * block, block) for r in everyone])
        start, count = (
            (0, self.count) if self.operation == "all_reduce" else (self.rank * block, block)
        )
        period = sum(self._values(rank, start, 251).astype(np.float32) for rank in everyone)
        return np.tile(np.asarray(period).astype(self.dtype), count // 251 + 1)[:count]


def training(devices: list[Any]) -> tuple[Run, Callable[[], float]]:
    """Data-parallel SGD on 4 million parameters, and how far its first step is from NumPy's."""
    mesh = Mesh(np.array(devices), "i")
    random = np.random.default_rng(0)
    start = list(random.standard_normal((_LAYERS, _WIDTH, _WIDTH), np.float32) / _WIDTH**0.5)
    batch = random.standard_normal((_BATCH * len(devices), _WIDTH), np.float32)

    def put(array: Array, *axes: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def loss(weights: list[Any], x: Any) -> Any:
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return jnp.mean(x**2)

    def descend(weights: list[Any], x: Any) -> list[Any]:
        return [w - g for w, g in zip(weights, jax.grad(loss)(weights, x), strict=True)]

    step = jax.jit(descend, donate_argnums=0)
    inputs = put(batch, "i")
    weights = step([put(weight) for weight in start], inputs)
    last_layer = np.array(weights[-1].addressable_data(0))

    def run(repeats: int) -> None:
        nonlocal weights
        for _ in range(repeats):
            weights = jax.block_until_ready(step(weights, inputs))

    def error() -> float:
        hidden = batch
        for weight in start[:-1]:
            hidden = np.tanh(hidden @ weight)
        output = np.tanh(hidden @ start[-1])
        gradient = hidden.T @ (2 * output * (1 - output**2) / output.size)
        return float(np.abs(start[-1] - last_layer - gradient).max() / np.abs(gradient).max())

    return run, error
