"""Finds the coordinator only at the second try, and reports whether it looked at all."""

import jax
from common import report

from jaxmpi._bootstrap import beacon

hear, tries = beacon.hear, []


def hear_later(*place):
    tries.append(place)
    return hear(*place) if tries.count(place) > 1 else ""


beacon.hear = hear_later
jax.distributed.initialize()
report(tried=bool(tries))
