"""Starts a JAX job under an MPI or batch launcher.

This package is also copied into JAX's own tree, as `jax._src.clusters.mpi_jobs`. So it imports only
the standard library, JAX and, relatively, itself, and it reaches MPI through ctypes.
"""
