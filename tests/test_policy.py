import pytest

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
