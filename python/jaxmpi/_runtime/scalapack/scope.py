"""Loads shared libraries so that they see each other, and the rest of the process does not.

`dlopen` takes one file, and offers its symbols either to nobody or to all. But a library and those
that it needs form a scope of their own. So we load an empty library that needs all the files.
"""

import ctypes
import os
import struct
from collections.abc import Sequence

# The dynamic loader's name for the executable. That may hold the only valid copy of the C library's
# variables, such as `environ`, so it belongs in front of the C library in a scope.
PROGRAM = ""

_MFD_CLOEXEC = 1

# The structures and constants of <elf.h>, for 64 bits.
_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
_ENTRY, _SYMBOL_BYTES = struct.Struct("<qQ"), 24
_ET_DYN, _PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_AND_WRITE = 3, 1, 2, 0x6474E551, 6
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 0, 1, 5, 6, 10, 11


def load(files: Sequence[str]) -> ctypes.CDLL:
    """Symbols are looked up in the files, then in what those need, and last in the process.

    That is done at once, so one that is missing is an error now, and no later library takes over.
    """
    descriptor = _file_in_memory()
    try:
        os.write(descriptor, _library_that_needs(files))
        # It stays open, as the loader would take another file of the same name for this one.
        # The path has our process's number, as a debugger would take "self" for itself.
        path = f"{os.path.realpath('/proc/self')}/fd/{descriptor}"
        return ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_DEEPBIND)
    except OSError:
        os.close(descriptor)
        raise


def is_loaded(file: str) -> bool:
    try:
        ctypes.CDLL(file, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _file_in_memory() -> int:
    """conda's Python lacks `os.memfd_create`."""
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := int(libc.memfd_create(b"jaxmpi-scope", _MFD_CLOEXEC))) < 0:
        raise OSError(f"memfd_create failed: {os.strerror(ctypes.get_errno())}")
    return descriptor


def _library_that_needs(files: Sequence[str]) -> bytes:
    """An ELF file: its header, three segments, the null symbol, names, and the dynamic table."""
    symbols_at = _HEADER.size + 3 * _SEGMENT.size
    names_at, names, entries = symbols_at + _SYMBOL_BYTES, b"\0", []
    for file in files:
        entries.append((_DT_NEEDED, len(names)))
        names += os.fsencode(file) + b"\0"
    names += bytes(-len(names) % 8)
    entries += [(_DT_STRTAB, names_at), (_DT_STRSZ, len(names))]
    entries += [(_DT_SYMTAB, symbols_at), (_DT_SYMENT, _SYMBOL_BYTES), (_DT_NULL, 0)]
    table, table_at = b"".join(_ENTRY.pack(*each) for each in entries), names_at + len(names)

    def segment(kind: int, at: int, size: int, alignment: int) -> bytes:
        return _SEGMENT.pack(kind, _READ_AND_WRITE, at, at, at, size, size, alignment)

    with open("/proc/self/exe", "rb") as python:
        identity, _, machine, version, *_ = _HEADER.unpack(python.read(_HEADER.size))
    sizes = _HEADER.size, _SEGMENT.size, 3, 0, 0, 0
    return b"".join(
        [
            _HEADER.pack(identity, _ET_DYN, machine, version, 0, _HEADER.size, 0, 0, *sizes),
            segment(_PT_LOAD, 0, table_at + len(table), os.sysconf("SC_PAGE_SIZE")),
            segment(_PT_DYNAMIC, table_at, len(table), 8),
            segment(_PT_GNU_STACK, 0, 0, 16),  # Without it, all stacks would become executable.
            bytes(_SYMBOL_BYTES),
            names,
            table,
        ]
    )
