import re

import pytest

import jobs
from jaxmpi._runtime.policy import ON_ACCELERATORS, Facts, decide

BATCH = {"launcher": "batch", "knows_coordinator": True}
NAMED = BATCH | {"names_coordinator": True, "voted": True, "objection": "x"}
TOGETHER = {"launcher": None, "met": True}


@pytest.mark.parametrize(
    ("facts", "collectives", "starts_mpi", "is_news"),
    [
        ({"launcher": None}, "meet", False, False),
        (TOGETHER, "mpi", False, False),
        (TOGETHER | {"choice": "mpi"}, "mpi", False, False),
        (TOGETHER | {"apart": "x"}, "jax's", False, True),
        (TOGETHER | {"apart": ON_ACCELERATORS}, "jax's", False, False),
        (TOGETHER | {"apart": "x", "choice": "mpi"}, "mpi", True, False),
        (NAMED, "meet", False, False),
        (NAMED | {"met": True}, "mpi", False, False),
        (NAMED | {"met": True, "apart": "y"}, "jax's", False, True),
        (BATCH | {"is_recoverable": True}, "jax's", False, True),
        (BATCH | {"is_recoverable": True, "choice": "mpi"}, "jax's", False, True),
        (BATCH | {"is_recoverable": True, "choice": "gloo"}, "jax's", False, False),
        ({"launcher": "mpi", "is_recoverable": True}, "jax's", True, True),
        ({"launcher": None, "choice": "gloo"}, "jax's", False, False),
        ({"launcher": "mpi"}, "mpi", True, False),
        ({"launcher": "mpi", "knows_coordinator": True, "objection": "x"}, "mpi", True, False),
        ({"launcher": "mpi", "choice": "gloo"}, "jax's", True, False),
        ({"launcher": "mpi", "choice": "gloo", "knows_coordinator": True}, "jax's", False, False),
        ({"launcher": "batch"}, "mpi", True, False),
        (BATCH | {"choice": "gloo"}, "jax's", False, False),
        (BATCH | {"choice": "mpi", "objection": "x"}, "mpi", True, False),
        (BATCH, "vote", False, False),
        (BATCH | {"objection": "x"}, "vote", False, False),
        (BATCH | {"voted": True}, "mpi", True, False),
        (BATCH | {"voted": True, "objection": "x"}, "jax's", False, True),
        (BATCH | {"voted": True, "objection": ON_ACCELERATORS}, "jax's", False, False),
        (BATCH | {"must_start_early": True}, "mpi", True, False),
        (BATCH | {"must_start_early": True, "objection": "x"}, "vote", False, False),
    ],
    ids=str,
)
def test_which_backend_runs(facts, collectives, starts_mpi, is_news):
    verdict = decide(Facts(**facts))
    assert (verdict.collectives, verdict.starts_mpi) == (collectives, starts_mpi)
    assert verdict.is_news == is_news
    assert not is_news or verdict.reason == "x" or "recoverability" in verdict.reason


@pytest.mark.parametrize(
    ("facts", "start"),
    [
        ({"launcher": None, "is_done": True, "jax_refuses": True}, "nothing"),
        ({"launcher": "mpi", "jax_refuses": True}, "jax"),
        ({"launcher": None, "jax_finds_job": True}, "jax"),
        ({"launcher": None, "jax_finds_job": True, "has_key": True}, "connection"),
        ({"launcher": "mpi", "is_alone": True}, "connection"),
        ({"launcher": "mpi", "is_alone": True, "choice": "mpi"}, "rank"),
        (BATCH | {"is_recoverable": True}, "connection"),
        (BATCH | {"is_recoverable": True, "choice": "gloo"}, "connection"),
        (BATCH | {"choice": "gloo"}, "rank"),
        ({"launcher": None}, "rank"),
    ],
    ids=str,
)
def test_who_starts_the_job(facts, start):
    assert decide(Facts(**facts)).start == start


# How each row of the manual's table begins, and the facts of the jobs that it speaks of.
ROWS = {
    "JAX finds the job": [{"launcher": None, "jax_finds_job": True, "is_recoverable": True}],
    "Under a launcher, each rank": [{"launcher": "mpi", "is_alone": True, "is_recoverable": True}],
    "You chose gloo": [{"launcher": "mpi", "choice": "gloo", "is_recoverable": True}],
    "`jax_enable_recoverability` is on": [{"launcher": "mpi", "is_recoverable": True}],
    "An MPI launcher": [
        {"launcher": "mpi", "objection": ON_ACCELERATORS},
        BATCH | {"choice": "mpi"},
    ],
    "The job runs on GPUs": [
        BATCH | {"voted": True, "objection": ON_ACCELERATORS},
        TOGETHER | {"apart": ON_ACCELERATORS},
    ],
    "`srun` or Flux started it": [BATCH | {"voted": True, "names_coordinator": True}],
    "The script names a coordinator": [TOGETHER, NAMED | {"met": True}],
    "Plain `python`": [TOGETHER],
    "Otherwise": [BATCH | {"voted": True, "objection": "x"}, TOGETHER | {"apart": "x"}],
}


def test_the_manuals_table_says_what_is_decided():
    page = (jobs.ROOT / "docs" / "running.md").read_text()
    section = page.partition("## Which backend runs")[2].partition("\n## ")[0]
    _, *rows = re.findall(r"(?m)^\| (.*) \| (.*) \|$", section)
    for (situation, backend), (beginning, cases) in zip(rows, ROWS.items(), strict=True):
        assert situation.startswith(beginning)
        for verdict in (decide(Facts(**facts)) for facts in cases):
            ours = "MPI" if verdict.starts_mpi else "shared memory"
            assert backend.startswith({"mpi": ours, "jax's": "gloo"}[verdict.collectives]), (
                situation
            )
            assert verdict.is_news == ("says why" in backend), situation
            assert not (verdict.starts_mpi and "MPI is not started" in backend), situation
