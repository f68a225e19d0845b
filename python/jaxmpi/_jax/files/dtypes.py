"""Which types can be loaded and saved. Nothing is cast unless the caller asks for it."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jaxmpi._jax.files.boxes import Array

DType = np.dtype

_X64 = "jax.config.update('jax_enable_x64', True)"
# The types that NumPy, HDF5, Zarr and JAX all have.
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_INEXACT = ["float16", "float32", "float64", "complex64", "complex128"]
_COMMON = list(map(np.dtype, ["bool", *_INTEGERS, *_INEXACT]))


def to_load(stored: DType, asked: npt.DTypeLike | None) -> DType:
    stored = stored.newbyteorder("=")
    if stored.kind not in "biufc":
        raise TypeError(f"it holds {stored}, and JAX has only numbers. Convert the file first.")
    dtype = stored if asked is None else _named(asked)
    if not (dtype in _COMMON or (asked is not None and _wider(dtype))):
        raise TypeError(f"JAX has no {dtype}. Pass one of its types, as in dtype='float32'.")
    if (narrow := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        subject = "it holds" if asked is None else "dtype= asks for"
        raise TypeError(
            f"{subject} {dtype}, which JAX has only with 64-bit types turned on. Call {_X64} "
            f"first, or pass dtype='{narrow}' to convert it."
        )
    if stored.kind == "c" and dtype.kind != "c":
        raise TypeError(f"dtype={dtype} would drop its imaginary parts. Pass a complex type.")
    return dtype


def _named(asked: npt.DTypeLike) -> DType:
    """As in JAX, Python's float, int and complex stand for the default types."""
    dtype: DType = np.dtype(asked).newbyteorder("=") if isinstance(asked, str) else np.dtype(asked)
    is_pythons = any(asked is each for each in (int, float, complex))
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype)) if is_pythons else dtype


def padding(value: complex, dtype: DType) -> Array:
    given, converted = np.asarray(value), np.empty((), dtype)
    try:
        if given.ndim or (given.dtype.kind == "c" and dtype.kind != "c"):
            raise ValueError
        convert(given, converted)
        if not jnp.issubdtype(dtype, jnp.inexact) and converted != given:
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"pad={value!r} is no value of {dtype}. Pass one, such as 0.") from None
    return converted


def convert(values: Array, into: Array) -> None:
    """Values may be rounded, but one that is out of range is an error."""
    with np.errstate(all="ignore"):
        into[...] = values
        if values.size == 0 or into.dtype == bool or np.can_cast(values.dtype, into.dtype):
            return
        if jnp.issubdtype(into.dtype, jnp.integer):
            limits = jnp.iinfo(into.dtype)
            fits = limits.min - 1 < values.min().item() and values.max().item() < limits.max + 1
        else:
            finite = np.isfinite(into)
            fits = finite.all() or (finite == np.isfinite(values)).all()
    if not fits:
        raise ValueError(f"it holds values that {into.dtype} cannot. Pass dtype= a wider type.")


def check_savable(dtype: np.dtype) -> None:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError("the format has no type for random keys. Save jax.random.key_data(array).")
    if wider := _wider(dtype):
        raise TypeError(
            f"the format has no {dtype}. Save array.astype('{wider}'), which loses nothing."
        )
    if dtype.newbyteorder("=") not in _COMMON:
        raise TypeError(f"the array holds {dtype}. Pass one array of numbers.")


def _wider(dtype: DType) -> str | None:
    """For a type that only JAX has, gives a common one that holds all of its values."""
    if dtype.type.__module__ != "ml_dtypes":
        return None
    return "int8" if jnp.issubdtype(dtype, jnp.integer) else "float32"
