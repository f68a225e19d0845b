"""Runs a swap of rows that it loads from the given folder, having saved it there if asked."""

import pickle
import sys
from pathlib import Path

import jax
from common import RANK, check, report, rows
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from row_swap import prepare, right_tables

jax.distributed.initialize()
exchange, arguments = prepare(right_tables())
path = Path(sys.argv[1], str(RANK))
if "save" in sys.argv[2:]:
    path.write_bytes(pickle.dumps(serialize(exchange.lower(arguments).compile())))
loaded = deserialize_and_load(*pickle.loads(path.read_bytes()))
check(loaded(arguments), rows(2).T.ravel())
report()
