"""The manual's page of changes follows the table. test_ordinary_job.py checks the table itself."""

import re

import pytest

import jobs
from jaxmpi._jax import changes

HEADINGS = {
    "python": "In every Python",
    "import": "At `import jax`",
    "initialize": "At `initialize()`",
    "mpi": "When the ranks have met",
    "client": "When the script first uses JAX",
}


@pytest.mark.parametrize("when", HEADINGS)
def test_the_manual_lists_every_change(when):
    page = (jobs.ROOT / "docs" / "changes.md").read_text()
    section = page.split(f"## {HEADINGS[when]}\n")[1].partition("\n## ")[0]
    rows = [
        "| {} | {}{} |".format(
            ", ".join(f"`{name}`" for name in change.names),
            change.why,
            f" Only with {change.needed_with}." * bool(change.needed_with),
        )
        for change in changes.ALL
        if change.when == when
    ]
    assert re.findall(r"(?m)^\| `.*", section) == rows


def test_every_variable_that_the_source_sets_is_in_the_table():
    """Most are set only for a moment, or under one MPI, so no one job shows them all."""
    source = "".join(
        path.read_text()
        for folder in ("_bootstrap", "_jax", "_runtime")
        for path in (jobs.ROOT / "python" / "jaxmpi" / folder).rglob("*.py")
    )
    names = re.findall(r'environ(?:\.setdefault\(|\[(?=\S+\] = ))"(\w+)"', source)
    for arguments in re.findall(r"(?s)settings\.temporarily\((.*?)\)", source):
        names += re.findall(r"([A-Z_]+)=", arguments)
    assert {"MPI4PY_LIBMPI", "no_grpc_proxy", "PJRT_NPROC"} < set(names)
    assert set(names) <= {name for change in changes.ALL for name in change.names}
