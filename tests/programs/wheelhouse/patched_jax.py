"""Checks the detectors and the version of a patched JAX, and then sums."""

import jax
from common import check_sum, report
from jax._src.clusters import ClusterEnv

names = [env.name for env in ClusterEnv._cluster_types]
assert names[:2] == ["mpich", "pmix"]
assert len(names) == len(set(names))
release, suffix = jax.__version__.split("+")
assert (".".join(map(str, jax.__version_info__)), suffix) == (release, "mpi.1")
jax.distributed.initialize()
check_sum()
report()
