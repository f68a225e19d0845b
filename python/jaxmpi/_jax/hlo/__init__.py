"""Takes out of a compiled program the passes over memory that XLA puts around its collectives."""

from jaxmpi._jax.hlo import all_to_all, bfloat16, copies, placeholder
from jaxmpi._jax.hlo.graph import COLLECTIVES, REDUCTIONS, Module

# Part of the key of JAX's compilation cache. Raise it with every change to the edits.
VERSION = 1


def rewrite(serialized: bytes, *, keeps_donations: bool) -> bytes | None:
    """Takes an HloModuleProto, and gives one with the same results. None for no change."""
    module = Module(serialized)
    collectives = module.find(COLLECTIVES)
    for collective in collectives:
        all_to_all.check(collective)
    if module.donates and not keeps_donations:
        return None
    narrowed = bfloat16.narrow(collectives)
    for collective in narrowed:
        copies.drop_around(collective)
    if reductions := [each for each in narrowed if each.opcode in REDUCTIONS]:
        for reduction in reductions:
            placeholder.put_first(reduction)
        placeholder.make_other_backends_fail(module.entry)
    return module.serialize() if narrowed else None
