"""Writes a trace of JAX's to the given folder, with an annotation that names the rank."""

import sys

import jax
from common import RANK, check_sum, report
from jax.profiler import start_trace, stop_trace

jax.distributed.initialize()
start_trace(sys.argv[1], create_perfetto_trace=True)
with jax.profiler.TraceAnnotation(f"only on {RANK}"):
    check_sum()
stop_trace()
report()
