"""Has JAX start or reach its coordinator, through the gateway."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi import _native
from jaxmpi._bootstrap import coordinator, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.private import distributed, trampoline
from jaxmpi._runtime import tuning
from jaxmpi._runtime.gateway import keys, probe, process
from jaxmpi._runtime.resources import open_files

Arguments = dict[str, Any]

_USUAL_HEARTBEAT = 100  # JAX's heartbeat_timeout_seconds, which older releases do not take.
_SCHEME = re.compile(r"^(dns:///|ipv[46]:)")  # gRPC takes these before host:port.
_OWN_CREDENTIALS = ("mtls_cert_file", "mtls_key_file", "mtls_ca_file", "mtls_peer_uri_prefix")


def heartbeat_seconds(arguments: Arguments) -> float:
    return float(arguments.get("heartbeat_timeout_seconds", _USUAL_HEARTBEAT))


def use_address(arguments: Arguments, agreed: coordinator.Agreed) -> None:
    arguments["coordinator_address"] = agreed.address
    if agreed.is_common and not _bind_address(arguments):
        arguments["coordinator_bind_address"] = agreed.address


def connect(
    initialize: Callable[..., None],
    arguments: Arguments,
    key: str | None = None,
    *,
    may_restart: bool = False,
) -> None:
    """`key` is one that all processes have already. `may_restart` says that process 0 may."""
    address = _SCHEME.sub("", arguments["coordinator_address"])
    settings.explain(f"coordinator: {address}")
    coordinator.bypass_proxy(address)
    distributed.silence_proxy_warning()
    trampoline.watch_log()
    if arguments["process_id"] == 0:
        open_files.make_room_for(arguments["num_processes"])
    gateway = None
    with contextlib.ExitStack() as on_error, contextlib.ExitStack() as meanwhile:
        if not _needs_gateway(arguments):
            key = None
        elif arguments["process_id"] == 0:
            process.check_open_files(arguments["num_processes"])
            shared = key or keys.users_key()
            key = shared or keys.new_key()
            gateway = process.Gateway(
                _bind_address(arguments) or f"[::]:{coordinator.split(address)[1]}",
                key,
                is_shared=bool(shared),
                heartbeat_seconds=heartbeat_seconds(arguments),
            )
            on_error.callback(gateway.close)
            arguments = arguments | {"coordinator_bind_address": gateway.private_address}
        elif not key:
            key = keys.fetch(address, arguments["initialization_timeout"])
            if key and not may_restart:
                meanwhile.enter_context(probe.ending_if_gone(address, arguments["num_processes"]))
        # To the gRPC of older releases, an empty list exempts every host.
        proxy = {"grpc_proxy": f"http://jaxmpi:{key}@{address}", "no_grpc_proxy": "none.invalid"}
        with settings.temporarily(**(proxy if key else {})):
            initialize(**arguments)
        on_error.pop_all()
    coordinator.release_port()
    if gateway:
        _keep(gateway)
    distributed.on_preemption_poll(_native.preemption_is_polled)


def _keep(gateway: process.Gateway) -> None:
    # Such a job's processes may come back. It has no barrier at its end, where JAX aborts those
    # that find the coordinator gone.
    is_recoverable = distributed.is_recoverable()
    if not is_recoverable:
        gateway.stop_offering_key()

    def shut_down(original: Callable[[], None]) -> None:
        if is_recoverable:
            gateway.await_others()
        original()
        gateway.close()

    distributed.around_end_of_coordinator(shut_down)


def _bind_address(arguments: Arguments) -> str | None:
    return arguments["coordinator_bind_address"] or os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")


def _needs_gateway(arguments: Arguments) -> bool:
    values = jax.config.values
    has_own = any(arguments.get(name) or values.get(f"jax_{name}") for name in _OWN_CREDENTIALS)
    name, port = coordinator.split(arguments["coordinator_address"])
    is_tcp = coordinator.is_port(port) and not name.startswith("unix")
    is_wanted = bool(tuning.value("credentials"))
    if settings.key() and not is_wanted:
        raise Error(
            "JAXMPI_KEY closes the coordinator, but credentials=off in JAXMPI_TUNE opens it to "
            "anyone. Take one of them out."
        )
    return is_tcp and not has_own and is_wanted
