"""Measures one step of a large problem, for "Larger problems" in docs/performance.md.

    mpiexec -n 2 python larger_problems.py NAME

Most problems use another library unchanged, which you have to install. Each only shards that
library's input. Rank 0 prints the seconds that the second call takes, the peak memory of the
fullest rank beyond that of an idle one, and a number from the result. That number should be about
the same for any number of ranks.
"""

import json
import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi


def sharding(axis=0):
    return NamedSharding(Mesh(np.array(jax.devices()), "x"), P(*[None] * axis, "x"))


def noise(*shape, axis=0, seed=0):
    """Gives uniform numbers between 0 and 1, of which each rank computes only its own."""
    draw = jax.jit(
        lambda: jax.random.uniform(jax.random.key(seed), shape), out_shardings=sharding(axis)
    )
    return draw()


def applied(function, *arguments):
    """Gives the step. It returns one number, so that no large result has to be gathered."""
    step = jax.jit(lambda *given: jnp.mean(jnp.abs(function(*given))))
    return lambda: step(*arguments)


def spectral_step():
    def smooth(u):
        k, last = jnp.fft.fftfreq(256), jnp.fft.rfftfreq(256)
        squares = k[:, None, None] ** 2 + k[:, None] ** 2 + last**2
        return jnp.fft.irfftn(jnp.exp(-squares) * jnp.fft.rfftn(u * u))

    return applied(smooth, noise(256, 256, 256))


def sort():
    return applied(lambda x: jnp.sort(x) * x, noise(1 << 26))


def positive_matrix(order):
    def build(x):
        return jnp.exp(-jnp.abs(x[:, None] - x)) + jnp.eye(order)

    return jax.jit(build, out_shardings=sharding())(noise(order))


def cholesky():
    return applied(lambda a: jnp.linalg.cholesky(a, symmetrize_input=False), positive_matrix(6144))


def eigh():
    def decompose(a):
        values, vectors = jnp.linalg.eigh(a, symmetrize_input=False)
        return values * (vectors * vectors).sum(0)

    return applied(decompose, positive_matrix(4096))


def exponax():
    import equinox
    import exponax

    def spread(leaf):
        """The stepper's tables have the grid's first axis as their second."""
        is_table = equinox.is_array(leaf) and leaf.ndim == 4 and leaf.shape[1] == 160
        return jax.device_put(leaf, sharding(1)) if is_table else leaf

    stepper = jax.tree.map(spread, exponax.stepper.Burgers(3, 1.0, 160, 1e-3))
    step = equinox.filter_jit(lambda stepper, u: jnp.abs(stepper(u)).mean())
    u = noise(3, 160, 160, 160, axis=1)
    return lambda: step(stepper, u)


def tinygp():
    import tinygp

    def likelihood(scale, x, y):
        kernel = tinygp.kernels.Matern32(scale)
        return tinygp.GaussianProcess(kernel, x, diag=0.5).log_probability(y)

    return applied(jax.grad(likelihood), 0.3, noise(4096), noise(4096, seed=1))


def netket(use_ntk=False):
    import netket as nk

    graph = nk.graph.Chain(64)
    space = nk.hilbert.Spin(1 / 2, graph.n_nodes)
    model = nk.models.RBM(use_hidden_bias=False, use_visible_bias=False)
    sampler = nk.sampler.MetropolisLocal(space, n_chains=64)
    state = nk.vqs.MCState(sampler, model, n_samples=4096, seed=0, sampler_seed=0)
    driver = nk.driver.VMC_SR(
        nk.operator.IsingJax(space, graph, h=1.0),
        nk.optimizer.Sgd(0.01),
        diag_shift=0.01,
        variational_state=state,
        use_ntk=use_ntk,
    )

    def step():
        driver.run(1, show_progress=False)
        return jnp.abs(state.parameters["Dense"]["kernel"]).mean()

    return step


def netket_ntk():
    return netket(use_ntk=True)


def diffrax():
    import diffrax

    def change(_, u, __):
        inner = (1 - u[1:-1]) * (u[2:] - 2 * u[1:-1] + u[:-2])
        return jnp.zeros_like(u).at[1:-1].set(inner)

    def solve(u):
        term = diffrax.ODETerm(change)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 1.0, 0.1, u).ys

    return applied(solve, noise(1 << 22))


def blackjax():
    import blackjax
    from blackjax.smc import resampling

    parameters = {"step_size": 0.1, "inverse_mass_matrix": jnp.ones(64), "num_integration_steps": 2}
    smc = blackjax.tempered_smc(
        lambda x: -0.5 * (x * x).sum(),
        lambda x: -((x - 1) ** 2).sum(),
        blackjax.hmc.build_kernel(),
        blackjax.hmc.init,
        blackjax.smc.extend_params(parameters),
        resampling.systematic,
        num_mcmc_steps=1,
    )

    def step(particles):
        state, _ = smc.step(jax.random.key(0), smc.init(particles), 0.1)
        return state.particles

    return applied(step, noise(1 << 19, 64))


def ott():
    from ott.geometry import pointcloud
    from ott.solvers import linear

    def transport(x, y):
        geometry = pointcloud.PointCloud(x, y, epsilon=0.1)
        return linear.solve(geometry, min_iterations=10, max_iterations=10).reg_ot_cost

    return applied(transport, noise(12288, 3), noise(12288, 3, seed=1))


def jax_md():
    from jax_md import energy, quantity, space

    side = 48
    displacement, shift = space.periodic(float(side))
    neighbours, potential = energy.soft_sphere_neighbor_list(displacement, float(side))
    lattice = np.indices((side,) * 3, np.float32).reshape(3, -1).T + 0.3
    listed = neighbours.allocate(lattice, extra_capacity=4)

    def spread(leaf):
        is_per_particle = np.shape(leaf)[:1] == (len(lattice),)
        return jax.device_put(leaf, sharding()) if is_per_particle else leaf

    def forces(positions, listed):
        return quantity.force(potential)(positions, neighbor=listed.update(positions))

    moved = shift(spread(lattice), 0.4 * noise(*lattice.shape))  # So far that the list is rebuilt.
    return applied(forces, moved, jax.tree.map(spread, listed))


def jax_cfd():
    from jax_cfd import base as cfd

    grid = cfd.grids.Grid((256,) * 3, domain=((0, 1),) * 3)
    edges = cfd.boundaries.periodic_boundary_conditions(3)
    step = cfd.equations.semi_implicit_navier_stokes(1.0, 1e-3, 1e-4, grid)

    def advance(*components):
        arrays = map(cfd.grids.GridArray, components, grid.cell_faces, [grid] * 3)
        return sum(
            each.data for each in step(tuple(cfd.grids.GridVariable(a, edges) for a in arrays))
        )

    return applied(advance, *(noise(*grid.shape, seed=seed) for seed in range(3)))


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    jax.distributed.initialize()
    multihost_utils.process_allgather(noise(64).sum().item())
    idle = peak_mib()
    step = globals()[sys.argv[1]]()
    step().item()
    start = time.perf_counter()
    result = step().item()
    seconds = time.perf_counter() - start
    peak = multihost_utils.process_allgather(peak_mib() - idle).max()
    assert jaxmpi.info()["backend"] == "mpi"
    if jax.process_index() == 0:
        print(json.dumps({"seconds": round(seconds, 2), "peak_mib": int(peak), "result": result}))
