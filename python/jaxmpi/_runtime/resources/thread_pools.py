"""Gives BLAS, LAPACK and OpenMP this rank's share of the cores. Each would take them all."""

import os

from jaxmpi._bootstrap import settings

# Each library prefers these to OMP_NUM_THREADS, which they all read.
_OWN_VARIABLES = {
    "blis": ("BLIS_NUM_THREADS",),
    "mkl": ("MKL_NUM_THREADS", "MKL_DOMAIN_NUM_THREADS"),
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
}
_MOST_IN_WHEELS = 64  # NumPy's and SciPy's OpenBLAS.


def limit(threads: int) -> None:
    cores = len(os.sched_getaffinity(0))
    if threads >= cores or settings.text("OMP_NUM_THREADS"):
        return
    os.environ["OMP_NUM_THREADS"] = str(threads)  # For libraries that are loaded later.

    import threadpoolctl

    for pool in threadpoolctl.ThreadpoolController().lib_controllers:
        library = pool.internal_api
        # With any other number, the script has chosen. MKL counts a hyperthreaded core once.
        defaults = {cores, min(cores, _MOST_IN_WHEELS), cores // 2 if library == "mkl" else cores}
        is_chosen = any(map(settings.text, _OWN_VARIABLES.get(library, ())))
        if not is_chosen and pool.num_threads in defaults and pool.num_threads > threads:
            pool.set_num_threads(threads)
            settings.explain(f"{os.path.basename(pool.filepath)} gets {threads} threads")
