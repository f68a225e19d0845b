"""Tells an atexit handler whether an exception has ended the script."""

import sys


def _has_prompt() -> bool:
    """The interpreter's own, which outlives errors. A script may open another for a while."""
    return bool(sys.flags.inspect) or (hasattr(sys, "ps1") and sys.argv[:1] in ([""], ["-"]))


def exception() -> BaseException | None:
    """pytest and debuggers also set `sys.last_value`, but to exceptions that they have caught."""
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or _has_prompt():
        return None
    frame = traceback.tb_frame
    outermost = frame.f_code.co_name in ("<module>", "_run_module_as_main") and not frame.f_back
    return sys.last_value if outermost else None
