"""Stands in for JAX's build: it says how it was called."""

import sys

print(*sys.argv[1:], sep="\n")
