"""Uses a library that is linked to OpenBLAS, and MKL's own front end, beside ScaLAPACK.

Arguments: `before` or `after`, for when they are loaded; and the paths of the two.
It needs two threads for OpenMP.
"""

import ctypes
import sys

import jax
import numpy as np
from common import report, spread

when, user_path, mkl_path = sys.argv[1:]


def global_names():
    names = "zdotc_", "dgemm_", "zheevd_", "pzheevd_", "fftw_execute", "omp_get_max_threads"
    return [name for name in names if hasattr(ctypes.CDLL(None), name)]


def use_scalapack():
    """A complex eigh calls zdotc_, whose result MKL and OpenBLAS return in different ways."""
    names = global_names()
    a = np.triu(np.full((128, 128), 1j), 1)
    a = a + a.conj().T
    eigvalsh = jax.jit(jax.numpy.linalg.eigvalsh).lower(spread(a)).compile()
    assert "jaxmpi_scalapack" in eigvalsh.as_text()
    np.testing.assert_allclose(eigvalsh(spread(a)), np.linalg.eigvalsh(a), atol=1e-10)
    assert global_names() == names, (global_names(), names)


def use_the_others():
    """OpenBLAS's user comes first, as libmkl_rt itself makes MKL's symbols global."""
    assert ctypes.CDLL(user_path).square_of_3_plus_4i() == 25
    mkl, order = ctypes.CDLL(mkl_path), 512
    a, product = np.arange(order**2.0).reshape(order, order) % 7, np.empty((order, order))
    one, zero, by_rows, as_it_is = ctypes.c_double(1), ctypes.c_double(0), 101, 111
    shape = by_rows, as_it_is, as_it_is, order, order, order
    mkl.cblas_dgemm(*shape, one, a.ctypes, order, a.ctypes, order, zero, product.ctypes, order)
    np.testing.assert_array_equal(product, a @ a)
    assert mkl.MKL_Get_Max_Threads() == 2


jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # ScaLAPACK may then use this thread.
jax.distributed.initialize()
if when == "before":
    use_the_others()
use_scalapack()
use_the_others()
report()
