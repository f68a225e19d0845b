"""Finds and loads a ScaLAPACK that fits the running MPI."""

from jaxmpi._runtime.scalapack.search import NotFound, find

__all__ = ["NotFound", "find"]
