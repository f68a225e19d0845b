"""Makes the calls that a patched XLA would, and reports the answers to the queries named."""

import ctypes
import sys

import jax
from common import check_sum, report

from jaxmpi import _native

jax.distributed.initialize()
check_sum()
provider, answer, answers = ctypes.CDLL(_native.__file__), ctypes.c_int(), {}
patched = [_native.serves_patched_jaxlib()]
for name in sys.argv[1:]:
    assert provider["MPIABI_" + name](ctypes.byref(answer)) == 0
    answers[name] = answer.value
# A communicator of this rank alone, as the patched XLA makes one for a subset.
world = ctypes.c_size_t.in_dll(provider, "MPIABI_COMM_WORLD")
everyone, own, comm = (ctypes.c_size_t() for _ in range(3))
rank, to = ctypes.c_int(jax.process_index()), ctypes.byref
assert provider.MPIABI_Comm_group(world, to(everyone)) == 0
assert provider.MPIABI_Group_incl(everyone, 1, to(rank), to(own)) == 0
assert provider.MPIABI_Comm_create_group(world, own, 0, to(comm)) == 0
assert provider.MPIABI_Group_free(to(own)) == 0
report(answers=answers, patched=[*patched, _native.serves_patched_jaxlib()])
