"""Three threads compile at once, and the pass fails for two of them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
from common import check_sum, report, rows, spread

from jaxmpi._jax.compiler import hook, rewrite

jax.distributed.initialize()
check_sum()
original, compile = rewrite.rewrite, hook._with_whole_all_to_alls
together = threading.Barrier(3)


def refuse(program, **options):
    for name, error in [(b"first", KeyError), (b"second", IndexError)]:
        if b"jit_" + name in program:
            raise error
    return original(program, **options)


def compile_together(*arguments):
    try:
        return compile(*arguments)
    finally:
        together.wait(30)


def first(v):
    return v.sum()


def second(v):
    return v.max()


def third(v):
    return v.min()


rewrite.rewrite, hook._with_whole_all_to_alls = refuse, compile_together
lowered = [jax.jit(each).lower(spread(rows(3))) for each in (first, second, third)]
with ThreadPoolExecutor(3) as pool:
    done = [pool.submit(each.compile) for each in lowered]
assert [type(each.exception()) for each in done] == [KeyError, IndexError, type(None)]
assert done[2].result()(spread(rows(3))).item() == 0
report()
