"""As the given user, asks the coordinator at the given address for its key and connects."""

import encodings.idna  # noqa: F401
import os
import sys

from jax._src.lib import _jax

from jaxmpi._runtime.gateway import keys

# All imports come first, as the tests' Python may be closed to other users.
os.setuid(int(sys.argv[2]))
try:
    print("got", keys.fetch(sys.argv[1], 2))
except RuntimeError as error:
    print(error, flush=True)
_jax.get_distributed_runtime_client(sys.argv[1], 1, init_timeout=1).connect()
