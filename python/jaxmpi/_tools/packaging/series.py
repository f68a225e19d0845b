"""A series of patches, and how it fits a tree. `git apply` does the matching, without fuzz."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.packaging import source

APPLIES = "applies"
UPSTREAM = "already upstream"
CONFLICT = "CONFLICT"
CHECKOUT_ONLY = "not needed (for a checkout only)"


class Patch(NamedTuple):
    upstream: str
    path: Path
    header: str  # DEP-3
    diff: str

    @property
    def files(self) -> list[str]:
        return re.findall(r"(?m)^\+\+\+ b/(\S+)", self.diff)

    def field(self, name: str) -> str:
        """Its further lines begin with a space."""
        found = re.search(rf"(?m)^{name}: (.*(?:\n .*)*)", self.header)
        return found[1] if found else ""

    def hunk_at(self, line: str) -> str:
        found = re.search(rf"(?ms)^@@ -{line}[, ].*?(?=^@@ |^diff |\Z)", self.diff)
        return found.group() if found else ""


class Verdict(NamedTuple):
    patch: Patch
    state: str
    detail: str = ""


def load(upstream: str) -> list[Patch]:
    folder = source.ROOT / "patches" / upstream
    patches = []
    for name in (folder / "series").read_text().split():
        header, _, diff = (folder / name).read_text().partition("\n---\n")
        patches.append(Patch(upstream, folder / name, header, diff))
    return patches


def check(upstream: str, tree: Path) -> list[Verdict]:
    """Works on copies of the files, as later patches build on earlier ones."""
    files = {name for patch in load(upstream) for name in patch.files if (tree / name).is_file()}
    if not files:
        raise Error(f"{tree} is no source tree of {upstream}. Name the top folder of one.")
    with tempfile.TemporaryDirectory() as copy:
        for name in files:
            Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(tree / name, Path(copy, name))
        return apply(upstream, Path(copy))


def apply(upstream: str, tree: Path) -> list[Verdict]:
    patches = load(upstream)
    # Take off, from the last, those that are there: a later one may hide an earlier one's lines.
    present = {patch for patch in reversed(patches) if not _git_apply(patch, tree, "--reverse")}
    verdicts = []
    for patch in patches:
        absent = not any((tree / name).exists() for name in patch.files)
        if absent and patch.field("Applies-To") == "checkout":
            verdicts.append(Verdict(patch, CHECKOUT_ONLY))
        elif complaint := _git_apply(patch, tree):
            lines = re.findall(r"patch failed: \S+:(\d+)", complaint)
            verdicts.append(
                Verdict(patch, CONFLICT, complaint + "".join(map(patch.hunk_at, lines)))
            )
        else:
            verdicts.append(Verdict(patch, UPSTREAM if patch in present else APPLIES))
    return verdicts


def _git_apply(patch: Patch, tree: Path, *options: str) -> str:
    """Returns git's complaint, if any."""
    if not shutil.which("git"):
        raise Error("applying patches needs git. Install it.")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CEILING_DIRECTORIES": str(tree.resolve().parent), "LC_ALL": "C"}
    done = subprocess.run(
        ["git", "apply", "--whitespace=nowarn", *options, str(patch.path)],
        cwd=tree,
        env=environment,
        capture_output=True,
        text=True,
    )
    return (done.stderr or "git apply failed\n") if done.returncode else ""
