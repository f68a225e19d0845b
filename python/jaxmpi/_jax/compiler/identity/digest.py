import hashlib


def digest(*parts: object) -> int:
    """Of 64 bits, and never zero. It is the same in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) or 1
