import hashlib


def digest(*parts: object) -> int:
    """Gives a number of 64 bits that is never zero, and is the same in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) or 1
