"""Decides whether a rank starts MPI, and whether MPI carries its collectives."""

import dataclasses
from typing import Literal, NamedTuple

ON_ACCELERATORS = "its collectives do not run on CPUs"


@dataclasses.dataclass(frozen=True)
class Facts:
    launcher: Literal["mpi", "batch"] | None
    choice: str | None = None  # Of the user. JAX's default is no choice.
    knows_coordinator: bool = False  # Its host and the job's size, without asking MPI.
    must_start_early: bool = False  # Cray's MPI cannot start after JAX's threads have.
    objection: str | None = None  # Why MPI should not start here, or after the vote anywhere.
    voted: bool = False


class Verdict(NamedTuple):
    # With "vote", the ranks connect without MPI, share their objections and ask again.
    collectives: Literal["mpi", "jax's", "vote"]
    starts_mpi: bool
    reason: str
    is_news: bool = False  # The user expects MPI, and is to be told.


def decide(facts: Facts) -> Verdict:
    if facts.choice == "mpi":
        return Verdict("mpi", True, "the user chose it")
    if facts.launcher is None:
        return Verdict("jax's", False, "no launcher started this process")
    if facts.choice is not None:
        return Verdict("jax's", not facts.knows_coordinator, f"the user chose {facts.choice}")
    if facts.launcher == "mpi":
        return Verdict("mpi", True, "an MPI launcher started the job")
    if not facts.knows_coordinator:
        return Verdict("mpi", True, "only MPI can tell where the coordinator is")
    # A failed MPI_Init ends the job, and a batch job must still run where it ran before.
    if facts.objection is None and (facts.voted or facts.must_start_early):
        return Verdict("mpi", True, "MPI is usable")
    if facts.objection is not None and facts.voted:
        return Verdict("jax's", False, facts.objection, facts.objection != ON_ACCELERATORS)
    return Verdict("vote", False, "MPI must be usable on every rank")
