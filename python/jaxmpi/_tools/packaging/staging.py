import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxmpi._bootstrap.errors import Error


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `target` only if all goes well."""
    target = target.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise Error(f"{target} exists and is not an empty folder. Remove it, or name another.")
    target.parent.mkdir(parents=True, exist_ok=True)
    holder = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    try:
        staged = holder / "new"  # Unlike its holder, it gets the usual permissions.
        staged.mkdir()
        yield staged
        staged.rename(target)
    finally:
        shutil.rmtree(holder)
