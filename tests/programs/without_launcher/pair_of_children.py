"""Starts two children by the given method, which form a job at the given port."""

import multiprocessing
import sys

import jax
from common import check_sum, report


def work(port, index):
    jax.distributed.initialize(f"127.0.0.1:{port}", 2, index)
    check_sum()
    report()


if __name__ == "__main__":
    method, port = sys.argv[1:]
    start = multiprocessing.get_context(method).Process
    pair = [start(target=work, args=[port, index]) for index in (0, 1)]
    for each in pair:
        each.start()
    for each in pair:
        each.join()
    sys.exit(any(each.exitcode for each in pair))
