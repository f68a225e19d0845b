"""Decides who starts a job, whether MPI starts, and which backend carries the collectives.

"Which backend runs" in docs/running.md is this decision as a table, and tests/test_policy.py holds
each to the other.
"""

import dataclasses
from typing import Literal, NamedTuple

ON_ACCELERATORS = "its collectives do not run on CPUs"
_RECOVERABLE = "jax_enable_recoverability is on, and MPI cannot survive the loss of a rank"


@dataclasses.dataclass(frozen=True)
class Facts:
    """Those down to `knows_coordinator` are known when the script calls initialize()."""

    launcher: Literal["mpi", "batch"] | None
    choice: str | None = None  # Of the user. JAX's default is no choice.
    is_done: bool = False  # `jaxmpi run --initialize` has made this very call already.
    jax_refuses: bool = False  # The call is a second one, comes too late, or lacks an argument.
    jax_finds_job: bool = False  # By itself, as on Kubernetes or TPUs.
    has_key: bool = False  # JAXMPI_KEY is set.
    is_alone: bool = False  # Under a launcher of several ranks, it asks for one process.
    is_recoverable: bool = False
    knows_coordinator: bool = False  # Its host and the job's size, without asking MPI.

    names_coordinator: bool = False  # The script does.
    must_start_early: bool = False  # Cray's MPI cannot start after JAX's threads have.
    objection: str | None = None  # Why MPI should not start here, or after the vote anywhere.
    voted: bool = False
    apart: str | None = None  # Why the processes cannot share memory, once they have tried.
    met: bool = False


class Verdict(NamedTuple):
    # "mpi" is JAX's name for ours, with or without a library. The last two are steps after which
    # to ask again: the ranks share their objections, or try to meet on one node.
    collectives: Literal["mpi", "jax's", "vote", "meet"]
    starts_mpi: bool
    reason: str
    is_news: bool = False  # The user expects jaxmpi's, and is to be told.
    # With "rank", jaxmpi sees the job through, and ends it if a rank fails. With "connection" it
    # only connects JAX, through the gateway. With "jax" the call goes to JAX as it is.
    start: Literal["rank", "connection", "jax", "nothing"] = "rank"


def decide(facts: Facts) -> Verdict:
    if facts.is_done:
        return Verdict("jax's", False, "`jaxmpi run` has started the job", start="nothing")
    if facts.jax_refuses:
        return Verdict("jax's", False, "JAX cannot start a job from this call", start="jax")
    if facts.jax_finds_job:
        # Such hosts share no folder, so only a key of the user's can close the coordinator.
        start: Literal["connection", "jax"] = "connection" if facts.has_key else "jax"
        return Verdict("jax's", False, "JAX has started this job", start=start)
    if facts.is_alone and facts.choice != "mpi":
        return Verdict("jax's", False, "each rank is a JAX job of its own", start="connection")

    needs_mpi = bool(facts.launcher) and not facts.knows_coordinator
    if facts.choice not in (None, "mpi"):
        verdict = Verdict("jax's", needs_mpi, f"the user chose {facts.choice}")
        return verdict._replace(start="connection") if facts.is_recoverable else verdict
    if facts.is_recoverable:
        return Verdict("jax's", needs_mpi, _RECOVERABLE, is_news=True, start="connection")
    if facts.launcher is None:
        return _without_mpi(facts)
    if facts.choice == "mpi":
        return Verdict("mpi", True, "the user chose it")
    if facts.launcher == "mpi":
        return Verdict("mpi", True, "an MPI launcher started the job")
    if needs_mpi:
        return Verdict("mpi", True, "only MPI can tell where the coordinator is")
    # A failed MPI_Init ends the job, and a batch job must still run where it ran before.
    if facts.objection is None and (facts.voted or facts.must_start_early):
        return Verdict("mpi", True, "MPI is usable")
    if facts.objection is None or not facts.voted:
        return Verdict("vote", False, "MPI must be usable on every rank")
    return _without_mpi(facts) if facts.names_coordinator else _on_gloo(facts.objection)


def _without_mpi(facts: Facts) -> Verdict:
    if not facts.met:
        return Verdict("meet", False, "the processes may be on one node")
    if facts.apart is None:
        return Verdict("mpi", False, "all processes are on this node")
    if facts.choice == "mpi":  # Their launcher may be one that is unknown here.
        return Verdict("mpi", True, "the user chose it")
    return _on_gloo(facts.objection or facts.apart)


def _on_gloo(reason: str) -> Verdict:
    return Verdict("jax's", False, reason, reason != ON_ACCELERATORS)
