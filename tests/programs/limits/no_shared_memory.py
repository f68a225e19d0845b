"""Sums in a process that is not allowed to receive file descriptors."""

import socket

import jax
from common import check_sum, report


def refuse(*_):
    raise PermissionError


socket.recv_fds = refuse
jax.distributed.initialize()
check_sum()
report()
