"""Runs the given cases of matching.py as if each two ranks had a node of their own."""

import runpy

import jax  # noqa: F401  As in any script, JAX comes before the rest of jaxmpi.

from jaxmpi._bootstrap.mpi.session import Comm

Comm.split_by_node = lambda world: world.split(world.rank // 2, world.rank)
runpy.run_module("matching", run_name="__main__")
