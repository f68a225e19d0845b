"""JAX over MPI. Installing it is enough: scripts need not import it.

PYTEST_DONT_REWRITE: it may be loaded before pytest, which would warn of that.
"""

import sys

import _jaxmpi_hook  # noqa: F401  (jaxmpi.pth is not read from a folder on PYTHONPATH)
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus.visible import visible_gpus
from jaxmpi._jax.info import info
from jaxmpi._jax.start.communicator import initialize

__all__ = ["Error", "info", "initialize", "visible_gpus"]

if hasattr(sys.modules.get("jax"), "distributed"):
    from jaxmpi._jax import autoload as _autoload

    _autoload.activate()
