import dataclasses
import json
import textwrap
from typing import Any

_LABEL_WIDTH = 16


@dataclasses.dataclass
class Report:
    """Problems keep a job from MPI; warnings do not. Each text has the cause and the remedy."""

    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    problems: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def show(self, as_json: bool) -> int:
        """Prints it, and returns the exit status."""
        as_dict = {"ok": not self.problems, **dataclasses.asdict(self)}
        print(json.dumps(as_dict, indent=2) if as_json else self._text(), flush=True)
        return int(bool(self.problems))

    def _text(self) -> str:
        rows = [(name.replace("_", " "), value) for name, value in self.facts.items()]
        rows += [("WARNING", text) for text in self.warnings]
        rows += [("PROBLEM", text) for text in self.problems]
        lines = []
        for label, value in rows:
            text = "\n".join(value) if isinstance(value, list) else str(value)
            indented = textwrap.indent(text, " " * _LABEL_WIDTH)
            lines.append(label.ljust(_LABEL_WIDTH) + indented.lstrip())
        verdict = "would NOT run" if self.problems else "will run"
        return "\n".join([*lines, "", f"JAX {verdict} over MPI."])
