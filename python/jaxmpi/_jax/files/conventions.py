"""The attributes by which netCDF's CF conventions pack values and mark missing ones.

The types of the results are xarray's, so that both give the same values for one file.
"""

from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from jaxmpi._jax.files.boxes import Array
from jaxmpi._jax.files.dtypes import DType

_PACKING = ("scale_factor", "add_offset")
_MISSING = ("_FillValue", "missing_value")
_VALID = ("valid_min", "valid_max", "valid_range")
NAMES = (*_PACKING, *_MISSING, "_Unsigned", "dtype")


class Decoding:
    """Turns the values that a file stores into those that they stand for."""

    def __init__(self, stored: DType, attributes: Mapping[str, npt.ArrayLike]) -> None:
        stored = stored.newbyteorder("=")
        signs = {("i", "true"): "u", ("u", "false"): "i"}
        sign = signs.get((stored.kind, _text(attributes.get("_Unsigned"))))
        self._encoded = np.dtype(f"{sign}{stored.itemsize}") if sign else stored
        self._scale, self._offset = (_number(attributes, name) for name in _PACKING)
        # Text marks no number as missing, and NaN needs no replacing.
        marks = [np.ravel(attributes[name]) for name in _MISSING if name in attributes]
        numeric = [each for each in marks if each.dtype.kind in "iufc" and stored.kind in "iufc"]
        self._missing = [
            mark.astype(self._encoded) if sign else mark
            for each in numeric
            for mark in each[~np.isnan(each)]
        ]
        self.dtype: DType = self._decoded_type()
        if stored == np.int8 and _text(attributes.get("dtype")) == "bool":
            self.dtype = np.dtype(bool)
        is_packed = self._scale is not None or self._offset is not None
        self.changes_nothing = self.dtype == stored and not (is_packed or self._missing)

    def _decoded_type(self) -> DType:
        encoded, scale, offset = self._encoded, self._scale, self._offset
        single, double = np.dtype(np.float32), np.dtype(np.float64)
        if encoded.kind not in "iuf":
            return encoded
        if offset is not None:
            are_single = scale is not None and scale.dtype == offset.dtype == single
            is_long = encoded.kind != "f" and encoded.itemsize == 4
            return single if are_single and not is_long else double
        if scale is not None:
            return scale.dtype if scale.dtype.kind == "f" else double
        if self._missing and encoded.kind != "f":
            return single if encoded.itemsize <= 2 else double
        return encoded

    def apply(self, stored: Array) -> Array:
        """It may change its argument."""
        if self.changes_nothing:
            return stored
        encoded = stored.astype(self._encoded, copy=False)
        values = encoded.astype(self.dtype, copy=False)
        for mark in self._missing:
            values[encoded == mark] = np.nan
        if self._scale is not None:
            values *= self._scale
        if self._offset is not None:
            values += self._offset
        return values


def describing_old_values(attributes: Mapping[str, npt.ArrayLike]) -> set[str]:
    """The attributes that a replaced dataset must lose, as readers would decode its new values."""
    names = {*_PACKING, *_MISSING, *_VALID, "_Unsigned"}
    if _text(attributes.get("dtype")) == "bool":
        names.add("dtype")
    return names


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _number(attributes: Mapping[str, npt.ArrayLike], name: str) -> np.number | None:
    if name not in attributes:
        return None
    numbers = np.ravel(attributes[name])
    if numbers.size != 1 or numbers.dtype.kind not in "iuf":
        raise ValueError(f"its {name} is {attributes[name]!r}. Make that one number.")
    result: np.number | None = numbers[0]
    return result
