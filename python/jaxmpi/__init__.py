"""JAX over MPI. Installing it is enough: scripts need not import it.

PYTEST_DONT_REWRITE: it may be loaded before pytest, which would warn of that.
"""

import sys

from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus.visible import visible_gpus
from jaxmpi._jax.files import gather, load, save
from jaxmpi._jax.info import info
from jaxmpi._jax.start.communicator import initialize

__all__ = ["Error", "gather", "info", "initialize", "load", "save", "visible_gpus"]

# A site's own sitecustomize may have hidden the hook, or JAX may have been there before it.
if "jax" in sys.modules or "_jaxmpi_hook" not in sys.modules:
    from jaxmpi._jax import autoload as _autoload

    _autoload.install()
