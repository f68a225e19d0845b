"""Says when it has the key, and waits at the given port for a third process."""

import sys

import jax
from common import RANK

from jaxmpi._runtime.gateway import keys

fetch = keys.fetch
keys.fetch = lambda *arguments: (fetch(*arguments), print("has it", flush=True))[0]
jax.distributed.initialize(f"127.0.0.1:{sys.argv[1]}", 3, RANK)
