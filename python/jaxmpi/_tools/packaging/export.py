"""Writes a series as the mails that `git am` reads."""

import difflib
import email.utils
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

from jaxmpi._tools.packaging import series, source


def write(upstream: str, folder: Path) -> None:
    commits = [_from_patch(patch) for patch in series.load(upstream)]
    if upstream == "jax":
        modules = (
            "Add clusters/mpi_jobs",
            "It recognises MPI and batch launchers, agrees on the coordinator's address over\n"
            "MPI, and finds each rank's GPUs. The next commits put it to use.",
            _new_files(source.new_jax_files()),
        )
        tests = (
            "Test clusters/mpi_jobs",
            "No MPI or GPU is needed.",
            _new_files(source.new_jax_tests()),
        )
        commits = [modules, *commits, tests]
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


def _from_patch(patch: series.Patch) -> tuple[str, str, str]:
    description = re.search(r"Description: (.*)\n((?: .*\n)*)", patch.header)
    assert description
    body = re.sub(r"(?m)^\.$", "", textwrap.dedent(description[2]))
    return description[1], body.strip(), patch.diff


def _new_files(files: dict[str, Path]) -> str:
    diff = ""
    for name, path in files.items():
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        diff += f"diff --git a/{name} b/{name}\nnew file mode 100644\n"
        diff += "".join(difflib.unified_diff([], lines, "/dev/null", f"b/{name}"))
    return diff


def _author() -> str:
    """Whoever sends them, as git knows that person."""

    def configured(key: str) -> str:
        if not shutil.which("git"):
            return ""
        return subprocess.run(["git", "config", key], capture_output=True, text=True).stdout.strip()

    name, address = configured("user.name"), configured("user.email")
    return email.utils.formataddr((name or "jaxmpi", address or "jaxmpi@localhost"))
