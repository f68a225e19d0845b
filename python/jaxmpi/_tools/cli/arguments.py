"""Types of command-line arguments."""

import argparse
import os
import re
from pathlib import Path

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def index(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def size(text: str) -> int:
    found = re.fullmatch(r"(\d+) *([kmg]?)(?:i?b)?", text.strip().lower())
    if not found or not int(found[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 64KiB or 1M")
    return int(found[1]) * _UNITS[found[2]]


def name(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def path(text: str) -> Path:
    expanded = os.path.expanduser(text)
    if expanded.startswith("~"):
        raise argparse.ArgumentTypeError(f"{text!r} names the home of a user who does not exist")
    return Path(expanded).absolute()


def new_file(text: str) -> Path:
    if path(text).is_dir() or not path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(
            f"cannot write {text!r}: name a file in an existing folder"
        )
    return path(text)
