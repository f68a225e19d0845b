"""The first Ctrl-C is the script's, and a second ends the job."""

import functools
import importlib
import signal
import sys

from jaxmpi import _native


def count(job: _native.Job) -> None:
    if sys.flags.inspect or hasattr(sys, "ps1"):  # At a prompt, Ctrl-C only cancels a line.
        return
    _native.end_at_second_interrupt(job)
    # Setting a handler removes ours. signal.signal calls this, however it was imported.
    module = vars(importlib.import_module("_signal"))
    original = module["signal"]

    @functools.wraps(original)
    def set_handler(number: int, handler: object, /) -> object:
        previous = original(number, handler)
        if number == signal.SIGINT:
            _native.count_interrupts(job)
        return previous

    module["signal"] = set_handler
