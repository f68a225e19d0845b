"""JAX over MPI. Installing it is enough: scripts need not import it.

PYTEST_DONT_REWRITE: it may be loaded before pytest, which would warn of that.
"""

import sys

import _jaxmpi_hook  # noqa: F401  (jaxmpi.pth is not read from a folder on PYTHONPATH)
from jaxmpi._info import info
from jaxmpi.clusters.errors import Error
from jaxmpi.clusters.gpus.visible import visible_gpus

__all__ = ["Error", "info", "visible_gpus"]

if hasattr(sys.modules.get("jax"), "distributed"):
    from jaxmpi import _autoload

    _autoload.activate()
