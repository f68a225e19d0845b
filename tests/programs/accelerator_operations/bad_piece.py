"""Swaps rows after it has set the tables' entry at three given indices to a given value."""

import sys

import jax
from common import report
from row_swap import prepare, right_tables

device, table, peer, value = map(int, sys.argv[1:])
jax.distributed.initialize()
tables = right_tables()
tables[device, table, peer] = value
exchange, arguments = prepare(tables)
exchange(arguments).block_until_ready()
report()
