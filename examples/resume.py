"""A simulation that saves when it is warned, and goes on from there on any number of ranks.

mpiexec -n 4 python resume.py checkpoints [STEPS]

Once it has finished, it makes the file `checkpoints/finished`. Until then, resume.sbatch queues it
again.
"""

import signal
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

SIZE, RATE = 240, 0.2
STEPS_IN_CALL, STEPS_BETWEEN_SAVES = 100, 10_000


@jax.jit
def advance(grid):
    def step(_, grid):
        neighbours = sum(jnp.roll(grid, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return grid + RATE * (neighbours - 4 * grid)

    return lax.fori_loop(0, STEPS_IN_CALL, step, grid)


def simulate(folder, steps, warnings):
    start = np.zeros((SIZE, SIZE), np.float32)
    start[SIZE // 3 : SIZE // 2, SIZE // 4 : SIZE // 2] = 1
    rows = NamedSharding(Mesh(np.array(jax.devices()), "rows"), P("rows"))
    state = {"grid": jax.make_array_from_callback(start.shape, rows, start.__getitem__)}

    # A kill may leave half a checkpoint, which Orbax removes.
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    with ocp.CheckpointManager(folder, options=options) as manager:
        done = manager.latest_step() or 0
        if done:  # `state` says how to cut the arrays for today's ranks.
            state = manager.restore(done, args=ocp.args.StandardRestore(state))
        if jax.process_index() == 0:
            print(f"starting at step {done}")
        while done < steps:
            state, done = {"grid": advance(state["grid"])}, done + STEPS_IN_CALL
            # Ranks hear a signal at different steps, and must all stop at the same one.
            is_warned = multihost_utils.process_allgather(len(warnings)).any()
            if is_warned or done >= steps or done % STEPS_BETWEEN_SAVES == 0:
                manager.save(done, args=ocp.args.StandardSave(state), force=True)
            if is_warned and done < steps:
                return None
    return state["grid"]


if __name__ == "__main__":
    warnings = []
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda number, _: warnings.append(number))
    jax.distributed.initialize()
    steps = int(sys.argv[2]) if sys.argv[2:] else 30_000
    folder = Path(sys.argv[1]).absolute()
    grid = simulate(folder, steps, warnings)
    if grid is not None:
        peak = float(grid.max())
        if jax.process_index() == 0:
            print(f"peak after {steps} steps: {peak:.9f}")
            (folder / "finished").touch()
