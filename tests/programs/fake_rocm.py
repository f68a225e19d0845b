"""Reports the options that reach the ROCm plugin's client factory, over a sysfs tree of the test's.

Arguments: that tree, and a statement to run first.
"""

import importlib
import json
import os
import sys
from pathlib import Path

import jax
from common import RANK
from jax._src import xla_bridge
from jax._src.lib import xla_client

for package in ("jaxmpi._bootstrap", "jax._src.clusters.mpi_jobs"):
    try:
        discover = importlib.import_module(f"{package}.gpus.discover")
    except ImportError:
        continue
    discover.KFD_NODES = discover.RENDER_DEVICES = Path(sys.argv[1])

arguments = {}
exec(sys.argv[2])
xla_bridge.register_backend_factory("rocm", lambda: None)
jax.distributed.initialize(**arguments)

xla_client.pjrt_plugin_initialized = lambda name: True
xla_client.make_c_api_client = lambda name, options, *_: options
xla_client.load_pjrt_plugin_with_c_api = lambda *_: None
xla_bridge.register_plugin("rocm", c_api=object())
facts = {"rank": RANK, "backend": None, **xla_bridge._backend_factories["rocm"].factory()}
os.write(1, f"REPORT {json.dumps(facts)}\n".encode())
