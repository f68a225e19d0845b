"""Says that it has caught an error of initialize(), and raises it again."""

import jax

import jaxmpi

try:
    jax.distributed.initialize()
except jaxmpi.Error:
    print("caught")
    raise
