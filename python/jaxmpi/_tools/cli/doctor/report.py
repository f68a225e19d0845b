import dataclasses
import json
import textwrap
from typing import Any, NamedTuple

_LABEL_WIDTH = 16
CHANGED = "the default is"  # Only the line of a knob that the user has changed says this.


class Style(NamedTuple):
    as_json: bool  # That has all knobs anyway.
    all_knobs: bool


@dataclasses.dataclass
class Report:
    """Problems keep a job from MPI; warnings do not. Each text has the cause and the remedy."""

    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    problems: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def show(self, style: Style) -> int:
        """Prints it, and returns the exit status."""
        as_dict = {"ok": not self.problems, **dataclasses.asdict(self)}
        print(json.dumps(as_dict, indent=2) if style.as_json else self._text(style), flush=True)
        return int(bool(self.problems))

    def _text(self, style: Style) -> str:
        facts = dict(self.facts)
        if "tuning" in facts and not style.all_knobs:
            changed = [line for line in facts["tuning"] if CHANGED in line]
            rest = "the other knobs" if changed else "all knobs"
            facts["tuning"] = [*changed, f"{rest} have their defaults; --knobs lists them"]
        rows = [(name.replace("_", " "), value) for name, value in facts.items()]
        rows += [("WARNING", text) for text in self.warnings]
        rows += [("PROBLEM", text) for text in self.problems]
        lines = []
        for label, value in rows:
            text = "\n".join(value) if isinstance(value, list) else str(value)
            indented = textwrap.indent(text, " " * _LABEL_WIDTH)
            lines.append(label.ljust(_LABEL_WIDTH) + indented.lstrip())
        verdict = "would NOT run" if self.problems else "will run"
        return "\n".join([*lines, "", f"JAX {verdict} over MPI."])
