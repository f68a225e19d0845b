"""Writes a series as the mails that `git am` reads."""

import difflib
import email.utils
import fnmatch
import re
import shutil
import subprocess
import textwrap
from collections.abc import Iterator
from pathlib import Path

from jaxmpi._tools.packaging import series, source


def write(upstream: str, folder: Path) -> None:
    commits = list(_commits(upstream))
    folder.mkdir()
    author, date = _author(), email.utils.formatdate(localtime=True)
    for number, (subject, body, diff) in enumerate(commits, 1):
        slug = re.sub(r"\W+", "-", subject.lower()).strip("-")
        (folder / f"{number:04}-{slug}.patch").write_text(
            f"From {'0' * 40} Mon Sep 17 00:00:00 2001\n"
            f"From: {author}\nDate: {date}\n"
            f"Subject: [PATCH {number}/{len(commits)}] {subject}\n"
            f"Content-Type: text/plain; charset=UTF-8\n\n{body}\n---\n{diff}",
            encoding="utf-8",
        )


def _commits(upstream: str) -> Iterator[tuple[str, str, str]]:
    """A header's `Adds` and `Removes` name whole files, which are kept outside the patches."""
    files = source.exported_jax_files()
    waiting = dict(files)
    for patch in series.load(upstream):
        subject, _, body = patch.field("Description").partition("\n")
        diff = patch.diff
        for pattern in patch.field("Adds").split():
            for name in fnmatch.filter(list(waiting), pattern):
                diff += f"diff --git a/{name} b/{name}\nnew file mode 100644\n"
                diff += f"--- /dev/null\n+++ b/{name}\n" + _hunk([], _lines(waiting.pop(name)))
        for name in patch.field("Removes").split():
            diff += f"diff --git a/{name} b/{name}\ndeleted file mode 100644\n"
            diff += f"--- a/{name}\n+++ /dev/null\n" + _hunk(_lines(files[name]), [])
        yield subject, re.sub(r"(?m)^\.$", "", textwrap.dedent(body)), diff


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines(keepends=True)


def _hunk(old: list[str], new: list[str]) -> str:
    return "".join(list(difflib.unified_diff(old, new))[2:])


def _author() -> str:
    """Whoever sends them, as git knows that person."""

    def configured(key: str) -> str:
        if not shutil.which("git"):
            return ""
        return subprocess.run(["git", "config", key], capture_output=True, text=True).stdout.strip()

    name, address = configured("user.name"), configured("user.email")
    return email.utils.formataddr((name or "jaxmpi", address or "jaxmpi@localhost"))
