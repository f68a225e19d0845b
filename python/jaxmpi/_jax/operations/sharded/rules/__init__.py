"""A file for each family of operations. Each ends by calling `rule.register`."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping, Sequence

from jaxmpi._jax.operations.sharded import rule


@functools.cache
def by_operation() -> Mapping[str, Sequence[rule.Rule]]:
    for each in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{each.name}")
    return dict(rule.REGISTERED)
