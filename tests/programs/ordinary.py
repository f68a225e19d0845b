"""One ordinary job, which reports what many tests ask about."""

import faulthandler
import os
import resource
import signal
import time
from pathlib import Path

import jax
import observe
import procfs
from common import RANK, check_sum, report
from jax._src.distributed import global_state

from jaxmpi import _native

SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGINT)


def xla_threads():
    names = procfs.read_each("self/task/*/comm", Path.read_text).values()
    return sum("XLAEigen" in name for name in names)


def our_files():
    names = procfs.read_each("self/fd/*", os.readlink)
    ours = {path: name for path, name in names.items() if "memfd:jaxmpi" in name}
    return [(name, path.stat().st_mode & 0o777) for path, name in ours.items()]


def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        jax.numpy.ones(80 << 20, "int8").block_until_ready()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def listening():
    port = f":{int(global_state.coordinator_address.split(':')[1]):04X}"
    text = "".join(Path("/proc/net", name).read_text() for name in ("tcp", "tcp6"))
    table = [row.split() for row in text.splitlines()]
    return [row[1] for row in table if row[1].endswith(port) and row[3] == "0A"]


def watch_symbol_readers():
    calls, make = [], _native.Jaxlib

    def watched(path, *symbols):
        calls.extend([path] * (not symbols))
        return make(path, *symbols)

    _native.Jaxlib = watched
    return calls


def signals_heard():
    for number in SIGNALS:
        os.kill(os.getpid(), number)
    time.sleep(0.2)
    return sorted(heard)


heard = []
for number in SIGNALS:
    signal.signal(number, lambda number, _: heard.append(signal.Signals(number).name))
faulthandler.enable()
cores = os.sched_getaffinity(0)
readers = watch_symbol_readers()
before = observe.settings()
os.write(2, b"imported\n")
time.sleep(3 * RANK)  # A late rank must not be taken for one that has exited.
jax.distributed.initialize()
check_sum()
page_faults()
report(
    changed=observe.changes(before),
    cores=len(cores),
    # Not all of it: a launcher may mix the ranks' lines from 4 KiB.
    environ={name: value for name, value in os.environ.items() if "proxy" in name.lower()},
    faults=page_faults(),
    files=our_files(),
    flags=observe.flags_of_a_large_buffer(),
    heard=signals_heard(),
    keeps_binding=os.sched_getaffinity(0) == cores,
    listening=listening(),
    read_symbols=bool(readers),
    threads=xla_threads(),
)
