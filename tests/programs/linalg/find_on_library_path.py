"""Prints the ScaLAPACK that is found on LD_LIBRARY_PATH alone for the given MPI library."""

import sys

from jaxmpi._bootstrap.mpi.library import Library
from jaxmpi._runtime.scalapack import search

found = search._candidates
search._candidates = lambda mpi: [c for c in found(mpi) if "LD_LIBRARY_PATH" in c[1]]
print(search.find(Library(sys.argv[1], "")))
