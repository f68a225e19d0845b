"""How JAX lowers its collectives, and rules of our own for them."""

import functools
import types
from collections.abc import Callable, Sequence

import jax

from jaxmpi._jax.private.distributed import cpu_client
from jaxmpi._jax.private.mlir import Value
from jaxmpi._jax.private.names import ALL_REDUCE, module_of
from jaxmpi._jax.private.protocols import AxisName, Client, LoweringContext, Primitive

Groups = Sequence[Sequence[int]]  # Of devices, by their indices along the axes.
# It takes JAX's context, the operands, and the primitive's parameters by name.
Rule = Callable[..., Sequence[Value]]


def rule_of(function: Callable[..., jax.Array]) -> Rule:
    """A rule that lowers a primitive as this function of JAX arrays."""
    rule: Rule = module_of("interpreters.mlir").lower_fun(function, multiple_results=False)
    return rule


def lower_on_cpu(collective: str, rule: Rule) -> None:
    """Registers the rule, unless this JAX lacks the primitive."""
    if primitive := getattr(module_of("lax.parallel"), collective, None):
        module_of("interpreters.mlir").register_lowering(primitive, rule, platform="cpu")


def lowered_for(context: LoweringContext) -> Client | None:
    """Gives the client, or None for jax.export."""
    module = context.module_context
    return None if module.lowering_parameters.for_export else module.backend or cpu_client()


def keep_with_executable(context: LoweringContext, note: object) -> None:
    context.module_context.add_keepalive(note)


def lower_ragged_as_jax_does(
    context: LoweringContext, *arrays: Value, **parameters: object
) -> Sequence[Value]:
    result: Sequence[Value] = module_of("lax.parallel")._ragged_all_to_all_lowering(
        context, *arrays, **parameters
    )
    return result


def as_on_accelerators(
    collective: str, *arrays: jax.Array, like: int, **parameters: object
) -> jax.Array:
    """XLA's own operation, which only our pass can run on CPUs. Its result is like that array."""
    return _of_accelerators(collective, like).bind(*arrays, **parameters)


@functools.cache
def _of_accelerators(collective: str, like: int) -> Primitive:
    primitive: Primitive = module_of("core").Primitive(collective)
    primitive.def_abstract_eval(lambda *arrays, **_: arrays[like])
    rule = getattr(module_of("lax.parallel"), f"_{collective}_lowering")
    module_of("interpreters.mlir").register_lowering(primitive, rule)
    return primitive


def product_over(array: jax.Array, axes: AxisName, groups: Groups | None) -> jax.Array:
    """Multiplies across devices, which is the all-reduce that JAX has no function for."""
    return _product().bind(array, axes=tuple(axes), axis_index_groups=groups)


@functools.cache
def _product() -> Primitive:
    primitive: Primitive = module_of("core").Primitive("pprod")
    times = types.SimpleNamespace(bind=jax.lax.mul)
    primitive.def_abstract_eval(lambda array, **_: array)
    rule = functools.partial(getattr(module_of("lax.parallel"), ALL_REDUCE), times, None)
    module_of("interpreters.mlir").register_lowering(primitive, rule)
    return primitive
