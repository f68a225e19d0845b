"""Exits with what main() returns, through a wrapper if asked, and imports JAX only in there."""

import sys
import time

if sys.argv[1] == "wrapped":
    own = sys.exit
    sys.exit = lambda code: own(code)


def main():
    import jax

    jax.distributed.initialize()
    return 3 if jax.process_index() else time.sleep(60)


sys.exit(main())
