"""Operations that XLA would run on a replicated array, replaced by ones that run on its shards.

`replace.py` edits a program before XLA compiles it, in these steps:

1. `program.py` copies it and inlines its calls.
2. `propagation.py` finds out how XLA would split each array.
3. Each file in `rules/` offers plans for one family of operations, and says what they cost.
   `spectra.py` tells the rule for FFTs which of their results to leave transposed.
4. `comparison.py` takes a plan only if it pays. `selection.py` repeats steps 2 to 4, as one
   choice changes how the next operation's arrays are split. `spreading.py` keeps that from
   adding collectives elsewhere. `stencils.py` then computes interiors where they are written,
   `strip_mining.py` has loops fetch their rows in blocks, and `transitions.py` marks the changes of
   sharding that are left. Each starts step 2 again.
5. `lowering.py` turns the chosen plans into StableHLO. `factor_reuse.py` joins those of a
   factorisation and its solves.
6. `agreement.py` has the ranks check that they agree on what they now compute together.

Before all that, `loops/` lets devices leave a vmapped loop early, and `branches.py` keeps a
callback in one branch from replicating the other's result.
"""
