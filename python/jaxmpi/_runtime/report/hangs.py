"""What each rank is doing, in one report that puts like with like."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from types import FrameType

from jaxmpi import _native
from jaxmpi._runtime.report import places, threads, words

FINISHED = "has finished the script"
SILENT = "does not answer (stopped, cut off, or in native code that holds Python's GIL)"
_PLURALS = {"is": "are", "waits": "wait", "has": "have", "does": "do"}
_MOST_OF_A_RANK = 3
_MOST_LINES = 16


def doing(job: _native.Job) -> str | None:
    """What follows "rank 2". None if no thread is in the script."""
    calls = {f"{kind} of {name or 'a program'}" for (name, kind, _, _), _ in job.sleepers()}
    if calls:
        return "waits in " + ", and in ".join(sorted(calls)[:_MOST_OF_A_RANK])
    frames = sys._current_frames()
    main = frames.pop(threading.main_thread().ident or 0, None)
    others = sorted(filter(None, (_place(f) for f in frames.values() if not threads.is_idle(f))))
    found = list(dict.fromkeys(filter(None, [main and _place(main), *others])))
    return "is at " + ", and at ".join(found[:_MOST_OF_A_RANK]) if found else None


def _place(innermost: FrameType) -> str | None:
    frame = places.in_script(innermost)
    if frame is None:
        return None
    code = frame.f_code
    place = f"`{code.co_name}`, {os.path.basename(code.co_filename)}:{frame.f_lineno}"
    if frame is innermost:
        return place
    return f"{place}, inside `{innermost.f_code.co_name}` of {places.package_of(innermost)}"


def report(doings: Mapping[int, str]) -> str:
    """Indented lines, each after a newline."""
    groups = defaultdict(list)
    for rank, text in sorted(doings.items()):
        groups[text].append(rank)
    # The crowd shows where the job is, and the few why.
    by_size = sorted(groups, key=lambda text: len(groups[text]))
    left_out = set(by_size[_MOST_LINES // 2 : -_MOST_LINES // 2]) - {SILENT}
    lines = [_sentence(ranks, text) for text, ranks in groups.items() if text not in left_out]
    if left_out:
        lines.append(_sentence([r for text in left_out for r in groups[text]], "is elsewhere"))
    return "".join(f"\n  {line}" for line in lines)


def _sentence(ranks: list[int], text: str) -> str:
    verb, _, rest = text.partition(" ")
    return f"{words.ranks(ranks)} {_PLURALS[verb] if ranks[1:] else verb} {words.one_line(rest)}"
