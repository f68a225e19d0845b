"""Lets JAX detect a cluster with the given port, and reports what plain gRPC hears there."""

import sys

import jax
from common import RANK, check_sum, report

from jaxmpi._bootstrap import beacon, coordinator


class Pods(jax._src.clusters.ClusterEnv):
    name = "pods"
    is_env_present = classmethod(lambda _: True)
    get_coordinator_address = classmethod(lambda *_, **__: f"127.0.0.1:{sys.argv[1]}")
    get_process_count = classmethod(lambda _: 2)
    get_process_id = classmethod(lambda _: RANK)
    get_local_process_id = classmethod(lambda _: None)


jax.distributed.initialize()
check_sum()


address = jax._src.distributed.global_state.coordinator_address
plain_grpc = "PRI * HTTP/2.0\r\n\r\n"
report(heard=beacon.hear(*coordinator.split(address), 5, plain_grpc))
check_sum()
