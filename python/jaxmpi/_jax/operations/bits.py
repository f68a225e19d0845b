"""Arrays of any type as unsigned integers, which every collective leaves as they are."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def is_key(array: jax.Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def in_whole_bytes(dtype: np.dtype) -> jax.typing.DTypeLike:
    """Gives a type that holds all of its values, and whose elements fill at least one byte."""
    if dtype == jnp.bool_:
        return np.uint8
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return dtype
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.int8 if jnp.iinfo(dtype).bits < 8 else dtype
    return jnp.float32 if jnp.finfo(dtype).bits < 8 else dtype


def of(array: jax.Array) -> jax.Array:
    """Keys and complex numbers get one more axis, at the end."""
    if is_key(array):
        return jax.random.key_data(array)
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag], -1)
    array = array.astype(in_whole_bytes(array.dtype))
    return lax.bitcast_convert_type(array, f"uint{8 * array.dtype.itemsize}")


def restore(bits: jax.Array, like: jax.Array) -> jax.Array:
    if is_key(like):
        result: jax.Array = jax.random.wrap_key_data(bits, impl=jax.random.key_impl(like))
        return result
    if jnp.iscomplexobj(like):
        parts = lax.bitcast_convert_type(bits, like.real.dtype)
        return lax.complex(parts[..., 0], parts[..., 1])
    return lax.bitcast_convert_type(bits, in_whole_bytes(like.dtype)).astype(like.dtype)
