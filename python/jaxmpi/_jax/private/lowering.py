"""How JAX lowers its collectives, and rules of our own for them."""

import functools
import types
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi._jax.private.distributed import cpu_client
from jaxmpi._jax.private.names import ALL_REDUCE, module_of


def rule_of(function: Callable[..., Any]) -> Any:
    """A rule that lowers a primitive as this function of JAX arrays."""
    return module_of("interpreters.mlir").lower_fun(function, multiple_results=False)


def lower_on_cpu(collective: str, rule: Callable[..., Any]) -> None:
    """Unless this JAX lacks the primitive."""
    if primitive := getattr(module_of("lax.parallel"), collective, None):
        module_of("interpreters.mlir").register_lowering(primitive, rule, platform="cpu")


def lowered_for(context: Any) -> Any:
    """The client, or None for jax.export."""
    module = context.module_context
    return None if module.lowering_parameters.for_export else module.backend or cpu_client()


def keep_with_executable(context: Any, note: object) -> None:
    context.module_context.add_keepalive(note)


def lower_ragged_as_jax_does(context: Any, *arrays: Any, **parameters: Any) -> Any:
    return module_of("lax.parallel")._ragged_all_to_all_lowering(context, *arrays, **parameters)


def as_on_accelerators(collective: str, *arrays: jax.Array, like: int, **parameters: Any) -> Any:
    """XLA's own operation, which only our pass can run on CPUs. Its result is like that array."""
    return _of_accelerators(collective, like).bind(*arrays, **parameters)


@functools.cache
def _of_accelerators(collective: str, like: int) -> Any:
    primitive = module_of("core").Primitive(collective)
    primitive.def_abstract_eval(lambda *arrays, **_: arrays[like])
    rule = getattr(module_of("lax.parallel"), f"_{collective}_lowering")
    module_of("interpreters.mlir").register_lowering(primitive, rule)
    return primitive


def product_over(array: jax.Array, axes: Any, groups: Any) -> Any:
    """The all-reduce that JAX has no function for."""
    return _product().bind(array, axes=tuple(axes), axis_index_groups=groups)


@functools.cache
def _product() -> Any:
    primitive, times = module_of("core").Primitive("pprod"), types.SimpleNamespace(bind=jax.lax.mul)
    primitive.def_abstract_eval(lambda array, **_: array)
    rule = functools.partial(getattr(module_of("lax.parallel"), ALL_REDUCE), times, None)
    module_of("interpreters.mlir").register_lowering(primitive, rule)
    return primitive
