"""Lets each device leave a vmapped loop once its own elements have finished.

    jax.vmap(lambda y: lax.while_loop(unfinished, step, y))

JAX turns that into the loop below, in which `any` is an all-reduce in every turn:

    while any(unfinished(y)):
        y = where(unfinished(y), step(y), y)

A turn is *idle* on a device whose elements have all finished. If it changes nothing that is read
later, no value can tell whether that device takes it.

1. `simplifier.py` works out what a loop's values are, if some are known to be true or false.
2. `idle_turns.py` uses that to prove that an idle turn changes nothing.
3. `marking.py` marks those loops, before XLA compiles them.
4. Only after XLA has partitioned a loop is it known whether a turn needs other devices for anything
   else. If it does not, `hlo_rewrites/independent_loops.py` removes the all-reduce.
"""
