"""Reads JAXMPI_TUNE. The knobs and their defaults are in xla_overlay/group/tuning.cc."""

import re
from fractions import Fraction
from typing import NamedTuple

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error

_UNITS = {"g": 1 << 30, "m": 1 << 20, "k": 1 << 10, "": 1}
_BETWEEN = re.compile(r"[,;]|(?<=\w)\s+(?=[\w-]+\s*=)")
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) *(?:([kmg])i?)?b?")


class Knob(NamedTuple):
    name: str
    is_size: bool
    default: int
    least: int
    most: int
    choices: list[str]  # A value is a place in this list, unless it is empty.
    meaning: str

    def show(self, value: int) -> str:
        if self.choices:
            return self.choices[value]
        unit = next(u for u, size in _UNITS.items() if value % size == 0)
        return f"{value // _UNITS[unit]}{unit.upper()}" if self.is_size and value else str(value)

    def allowed(self) -> str:
        return ", ".join(self.choices) or f"{self.show(self.least)} to {self.show(self.most)}"

    def read(self, text: str) -> int:
        value = self._number(text)
        if value is None or value % 1 or not self.least <= value <= self.most:
            kind = "one of" if self.choices else "bytes from" if self.is_size else "a number from"
            raise Error(
                f"JAXMPI_TUNE cannot set {self.name} to {text!r}. Give {kind} {self.allowed()}."
            )
        return int(value)

    def _number(self, text: str) -> int | Fraction | None:
        word = "on" if text in settings.ON else "off" if text in settings.OFF else text
        if self.choices:
            return self.choices.index(word) if word in self.choices else None
        if self.is_size and (size := _SIZE.fullmatch(text)):
            return int(Fraction(size[1]) * _UNITS[size[2]]) if size[2] else Fraction(size[1])
        if re.fullmatch("[0-9]{1,20}", text):
            return int(text)
        return 0 if word == "off" else None


KNOBS = {row[0]: Knob(*row) for row in _native.knobs()}


def changes() -> dict[str, int]:
    found: dict[str, int] = {}
    for item in filter(str.strip, _BETWEEN.split(settings.text("JAXMPI_TUNE").lower())):
        name, equals, text = (part.strip() for part in item.partition("="))
        knob = KNOBS.get(name.replace("-", "_"))
        if knob is None:
            meant = settings.nearest(name, KNOBS)
            raise Error(
                f"JAXMPI_TUNE has no knob {name!r}; the nearest is {meant}. "
                f"Write name=value,name=value with these names: {', '.join(KNOBS)}."
            )
        if not equals:
            raise Error(f"JAXMPI_TUNE gives {name} no value. Add = and {knob.allowed()}.")
        value = knob.read(text)
        if found.setdefault(knob.name, value) != value:
            raise Error(f"JAXMPI_TUNE sets {knob.name} twice. Keep one of the values.")
    return found


def in_effect() -> dict[str, str]:
    changed = changes()
    return {name: knob.show(changed.get(name, knob.default)) for name, knob in KNOBS.items()}


def value(name: str) -> int:
    return changes().get(name, KNOBS[name].default)


def for_native() -> _native.Tuning:
    return _native.Tuning(changes())


def kernels() -> str:
    """The set of vector instructions. Raises if JAXMPI_TUNE cannot be followed here."""
    return _native.kernels(for_native())
