"""Decides whether a rank starts MPI, and whether MPI carries its collectives."""

import dataclasses
from typing import Literal, NamedTuple

ON_ACCELERATORS = "its collectives do not run on CPUs"
_RECOVERABLE = "jax_enable_recoverability is on, and MPI cannot survive the loss of a rank"


@dataclasses.dataclass(frozen=True)
class Facts:
    launcher: Literal["mpi", "batch"] | None
    choice: str | None = None  # Of the user. JAX's default is no choice.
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


def decide(facts: Facts) -> Verdict:
    needs_mpi = bool(facts.launcher) and not facts.knows_coordinator
    if facts.choice not in (None, "mpi"):
        return Verdict("jax's", needs_mpi, f"the user chose {facts.choice}")
    if facts.is_recoverable:
        return Verdict("jax's", needs_mpi, _RECOVERABLE, True)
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
