"""The releases whose sources are known here. `jaxmpi wheels` reads this too: literals only."""

# The oldest first. Each has:
#   jax_revision   JAX's tag or commit
#   xla_commit     the XLA that it names, which the overlay checks
#   xla_sha256     that of the XLA's archive
#   bazel, python  the oldest that its build accepts
RELEASES = {
    "0.10.2": {
        "bazel": "7.7",
        "jax_revision": "jax-v0.10.2",
        "python": "3.11",
        "xla_commit": "5a9e73cbd92530cac2ac36f4736a774b2412afe2",
        "xla_sha256": "08a52210a04cd68d38f6201d56273d04ac0f8b4e0da9f72677c74a48cc637422",
    },
    "0.11.0": {
        "bazel": "7.7",
        "jax_revision": "jax-v0.11.0",
        "python": "3.12",
        "xla_commit": "131bf41acb4650e4391a640c3f1859c1c86ad74b",
        "xla_sha256": "32bed9281ba153c67a75b658e240ddbcd1736e7929ad4ed3d13db691b6bfc9b3",
    },
    "0.11.1": {
        "bazel": "8.7",
        "jax_revision": "2d66622450e2c8633cda2307688ef7aa294bd6eb",
        "python": "3.12",
        "xla_commit": "dcf304bc5dca1932b99f740b911dbd73631a1a69",
        "xla_sha256": "4c89ecfff5a662a6edfb4e2d403fedf55be40a3a0079e3c2f8ba47b37c16eaab",
    },
    "0.12.0": {
        "bazel": "8.7",
        "jax_revision": "8dcb7aeced770bd22531b42d0b925c7342787c27",
        "python": "3.12",
        "xla_commit": "d867969800d4a8fd045505eabc65e1e66f30794f",
        "xla_sha256": "50a67f42a9f8536ef84cbe2de5c988f3b33dc9844857392c6e61690b2e7fdf88",
    },
    "0.12.1": {
        "bazel": "8.7",
        "jax_revision": "f89b64d60e936e8612f15d8d5dd0c0003d5007fb",
        "python": "3.12",
        "xla_commit": "97b8433b3ed82b78b742f751d2c7f510e5d78d25",
        "xla_sha256": "d938d6b873fa15c8f0c017bb58da4757fe78901ae2677ac88d24ed5a51763bb2",
    },
}

VERSION_SUFFIX = "+mpi.1"

# Where python/jaxmpi/_bootstrap goes in JAX's tree.
MODULES_IN_JAX = "jax/_src/clusters/mpi_jobs"
