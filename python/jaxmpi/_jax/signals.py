"""Makes SIGTERM and Ctrl-C end the job, unless the script has a use for them."""

import signal
import threading
from types import FrameType

from jaxmpi import _native
from jaxmpi._jax import internals
from jaxmpi._runtime.job import Job


def remember() -> None:
    """Call before JAX's preemption service takes SIGTERM."""
    _native.remember_termination()


def take_over(job: Job) -> None:
    job.native.share_termination()
    internals.on_preemption_poll(_native.preemption_is_polled)
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupted)
        job.native.enforce_interrupts()


def _interrupted(number: int, frame: FrameType | None) -> None:
    _native.interrupt_was_handled()
    signal.default_int_handler(number, frame)
