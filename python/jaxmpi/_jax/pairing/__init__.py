"""Pairing decides which runs of different ranks belong together. docs/pairing.md has the rule.

This is its Python side, and all of it that other folders may use. It gathers what the rule needs
to know of each run, and xla_overlay/pairing applies the rule. With `pairing=order` in JAXMPI_TUNE
the rule needs nothing, so no hook is installed.
"""

from jaxmpi._bootstrap import settings
from jaxmpi._jax.pairing import hooks
from jaxmpi._jax.pairing.hooks import note_that_runs_take_turns
from jaxmpi._jax.pairing.launches import follow_launches
from jaxmpi._runtime.job import Job

__all__ = ["follow_launches", "note_that_runs_take_turns", "start", "watch_calls"]


def start(job: Job) -> None:
    """Call it when the ranks have met, before the script starts threads of its own."""
    if job.knobs["pairing"] != "order":
        hooks.watch_threads()
    elif job.world.rank == 0:
        settings.say(
            "pairing=order in JAXMPI_TUNE matches runs by their order alone. Ranks that are out of "
            "step can then get wrong values, as in stock JAX."
        )


def watch_calls() -> None:
    """Call it before the first program is compiled."""
    if hooks.are_wanted():
        hooks.watch_calls_and_arrays()
