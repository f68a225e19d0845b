"""What each rank is doing, in one report that puts like with like."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from types import FrameType

from jaxmpi._runtime.report import places, threads, words

_SILENT = "does not answer (stopped, or cut off)"
_PLURALS = {"is": "are", "waits": "wait", "has": "have", "does": "do"}
_MOST_OF_A_RANK = 3
_MOST_LINES = 16


def doing() -> str:
    """What follows "rank 2", unless it waits in a collective."""
    frames = sys._current_frames()
    main = frames.pop(threading.main_thread().ident or 0, None)
    others = sorted(filter(None, (_place(f) for f in frames.values() if not threads.is_idle(f))))
    found = list(dict.fromkeys(filter(None, [main and _place(main), *others])))
    places_shown = words.one_line(", and at ".join(found[:_MOST_OF_A_RANK]))
    return f"is at {places_shown}" if found else "has finished the script"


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
        groups[text or _SILENT].append(rank)
    # The crowd shows where the job is, and the few why.
    by_size = sorted(groups, key=lambda text: len(groups[text]))
    left_out = set(by_size[_MOST_LINES // 2 : -_MOST_LINES // 2]) - {_SILENT}
    lines = [_sentence(ranks, text) for text, ranks in groups.items() if text not in left_out]
    if left_out:
        lines.append(_sentence([r for text in left_out for r in groups[text]], "is elsewhere"))
    return "".join(f"\n  {line}" for line in lines)


def _sentence(ranks: list[int], text: str) -> str:
    verb, _, rest = text.partition(" ")
    return f"{words.ranks(ranks)} {_PLURALS[verb] if ranks[1:] else verb} {words.one_line(rest)}"
