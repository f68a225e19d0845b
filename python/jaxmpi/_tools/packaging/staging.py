import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxmpi._bootstrap.errors import Error


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, whose files reach `target` only if all goes well."""
    target = target.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise Error(f"{target} exists and is not an empty folder. Remove it, or name another.")
    # An existing folder is filled, never replaced: it may be a shell's own, or a mount point.
    exists = target.exists()
    beside = target if exists else target.parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=beside) as holder:
        staged = Path(holder, "new")  # Unlike its holder, it gets the usual permissions.
        staged.mkdir()
        yield staged
        if not exists:
            staged.rename(target)
            return
        for entry in list(staged.iterdir()):
            entry.rename(target / entry.name)
