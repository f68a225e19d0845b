"""The upstream versions that the overlay builds. `jaxmpi wheels` reads this too: literals only."""

BAZEL = "7.7"

DEFAULT_JAX = "0.10.2"

# JAX is taken by its tag, jax-vX. It names its own XLA, which the overlay checks against these.
RELEASES = {
    "0.10.2": {
        "xla_commit": "5a9e73cbd92530cac2ac36f4736a774b2412afe2",
        "xla_sha256": "08a52210a04cd68d38f6201d56273d04ac0f8b4e0da9f72677c74a48cc637422",
    },
    "0.11.0": {
        "xla_commit": "131bf41acb4650e4391a640c3f1859c1c86ad74b",
        "xla_sha256": "32bed9281ba153c67a75b658e240ddbcd1736e7929ad4ed3d13db691b6bfc9b3",
    },
}

VERSION_SUFFIX = "+mpi.1"

# Where python/jaxmpi/_bootstrap goes in JAX's tree.
MODULES_IN_JAX = "jax/_src/clusters/mpi_jobs"
