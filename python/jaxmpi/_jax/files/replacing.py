"""Replaces a file or a folder so that a crash at any moment leaves the old one or the new.

The new one, the *draft*, is written in a hidden folder beside its target. While `out.h5` is saved:

    .out.h5.jaxmpi-lock          is locked, so that other saves of it wait
    .out.h5.jaxmpi-k2x9/draft    becomes out.h5
"""

import contextlib
import errno
import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_DRAFT = "draft"
# What a file system answers that has no locks, such as Lustre when it is mounted without `flock`.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def draft_for(target: Path) -> Iterator[Path]:
    """Gives the path at which to create it. Whatever is left there is removed at the end."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent}. Create it first.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only. Change its permissions, or choose another path.")
    prefix = f".{target.name}.jaxmpi-"
    with locked(target) as is_locked:
        # Under the lock, any other draft is that of a job that was killed.
        for stale in target.parent.glob(glob.escape(prefix) + "?" * 8) if is_locked else ():
            shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory("", prefix, target.parent, True) as folder:
            yield Path(folder, _DRAFT)


@contextlib.contextmanager
def locked(target: Path) -> Iterator[bool]:
    """Waits for other saves, and says whether the file system has locks."""
    path = target.with_name(f".{target.name}.jaxmpi-lock")
    while True:
        with path.open("ab") as file:
            is_locked = _lock(file.fileno())
            # The previous holder removes the file, and then a lock on that keeps nobody out.
            if not is_locked or _is_at(file.fileno(), path):
                try:
                    yield is_locked
                finally:
                    path.unlink(missing_ok=True)
                    if is_locked:  # Closing would not do it if a forked child has the file too.
                        fcntl.flock(file, fcntl.LOCK_UN)
                return


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return False
        raise
    return True


def _is_at(descriptor: int, path: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def find_draft(target: Path, folder: str) -> Path:
    """The draft that the leader has created in the folder of that name."""
    with contextlib.suppress(FileNotFoundError):
        refresh(target.parent)
        if (draft := target.parent / folder / _DRAFT).exists():
            return draft
    raise FileNotFoundError(
        f"this node does not see the first rank's folder {target.parent}. Choose one on a shared "
        "file system."
    )


def refresh(folder: Path) -> None:
    """NFS remembers what a folder held, and asks the server again only when that is opened."""
    with contextlib.suppress(PermissionError):
        os.close(os.open(folder, os.O_RDONLY))


def sync(path: Path) -> None:
    """Puts a file, or a folder's entries, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (error.errno == errno.EINVAL and path.is_dir()):  # Some cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def copy_access(old: Path, new: Path) -> None:
    """Gives `new` the permissions and extended attributes of `old`, and its owners if allowed."""
    status = old.stat()
    for owners in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(new, *owners)
    shutil.copystat(old, new)
    os.utime(new)


def replace_file(draft: Path, target: Path) -> None:
    if target.exists():
        copy_access(target, draft)
    sync(draft)
    draft.replace(target)
    sync(target.parent)
