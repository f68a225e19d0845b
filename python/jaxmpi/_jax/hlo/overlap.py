"""Between nodes, early gradients can travel while later ones are computed.

XLA merges a program's all-reduces into one, which starts when the last gradient is there. Such a
program is compiled again without that pass, and the native code runs its all-reduces in a thread.
"""

from collections.abc import Sequence

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.hlo.graph import Instruction
from jaxmpi._jax.hlo.outline import Collective

MERGING_PASS = "cpu-all-reduce-combiner"
BETTER_APART = "an all-reduce merges arrays that could travel sooner"

# Lengths count as float32, since each rank's rewrite decides whether bfloat16 travels as that.
_WIDTH = 4
# A small array that is no longer fused costs as much time as this share of a large one.
_SMALL_IN_LARGE = 16


def check(collectives: Sequence[Instruction], large_bytes: int) -> None:
    merged = [each for each in collectives if each.opcode == "all-reduce" and each.shape.parts]
    sizes = {each: [part.count * _WIDTH for part in each.shape.parts] for each in merged}
    large = {each: [size for size in sizes[each] if size >= large_bytes] for each in merged}
    gaining = [each for each in merged if len(large[each]) > 1]
    # Those in another computation may be in a loop, and be paid for any number of times.
    if {each.parent for each in gaining} != {each.parent for each in merged}:
        return
    small = sum(len(sizes[each]) - len(large[each]) for each in merged)
    if small * large_bytes < _SMALL_IN_LARGE * sum(sum(large[each]) for each in gaining):
        raise Error(f"{BETTER_APART}.")


def pays(collectives: Sequence[Collective], large_bytes: int) -> bool:
    """Whether a compiled program has several large all-reduces."""
    large = [
        each
        for each in collectives
        if each.kind == "all-reduce" and not each.follows and each.elements * _WIDTH >= large_bytes
    ]
    return len(large) > 1
