"""Takes out of a compiled program the passes over memory that XLA puts around its collectives.

The program gives the same bits. XLA has by now decided which buffers are reused in place and will
not look again, so each edit says why that decision still holds.
"""

from jaxmpi.hlo import all_to_all, bfloat16, copies, placeholder
from jaxmpi.hlo.graph import COLLECTIVES, REDUCTIONS, Module

# Part of the key of JAX's compilation cache. Raise it with every change to the edits.
VERSION = 1


def rewrite(serialized: bytes, jaxlib: tuple[int, ...]) -> bytes | None:
    """Takes and gives an HloModuleProto. None if there is nothing to gain."""
    module, changed = Module(serialized), []
    for computation in module.mentioning(COLLECTIVES):
        collectives = [each for each in computation.instructions if each.opcode in COLLECTIVES]
        narrowed = bfloat16.narrow(collectives, jaxlib <= placeholder.NEWEST_JAXLIB)
        for collective in collectives:
            if all_to_all.join_blocks(collective) or collective in narrowed:
                copies.drop_around(collective)
                changed.append(collective)
    if reductions := [each for each in changed if each.opcode in REDUCTIONS]:
        for reduction in reductions:
            placeholder.put_first(reduction)
        placeholder.make_other_backends_fail(module.entry)
    return module.serialize() if changed else None
