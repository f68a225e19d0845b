"""Shows the timings."""

import statistics
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def size_text(size: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} B"


def _peers(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["seconds"]))


def _ratio(row: Row, peer: str) -> str:
    if peer not in row["seconds"]:
        return "-"
    pairs = zip(row["seconds"][peer], row["seconds"]["jaxmpi"], strict=True)
    ratios = [theirs / ours for theirs, ours in pairs]
    median = statistics.median(ratios)
    digits = 2 if median < 10 else 0
    return f"{median:.{digits}f} ({min(ratios):.{digits}f}-{max(ratios):.{digits}f})"


def table(setup: dict[str, Any], rows: list[Row]) -> str:
    peers = _peers(rows)[1:]
    cells = [["operation", "type", "size", "us", "GB/s", *(f"vs {peer}" for peer in peers)]]
    for row in rows:
        seconds = statistics.median(row["seconds"]["jaxmpi"])
        rate = "-" if row["operation"] == "train" else f"{row['bytes'] / seconds / 1e9:.2f}"
        figures = [f"{seconds * 1e6:.1f}", rate, *(_ratio(row, peer) for peer in peers)]
        cells.append([row["operation"], row["type"], size_text(row["bytes"]), *figures])
    legend = "vs: how many times as fast jaxmpi is; the median of the rounds, and their range"
    return _laid_out(setup, cells, 2, legend)


def program_table(setup: dict[str, Any], rows: list[Row]) -> str:
    alone = "the same work for each rank with no communication, so 1 is the limit"
    return _step_table(setup, rows, "program", f"alone: {alone}")


def array_table(setup: dict[str, Any], rows: list[Row]) -> str:
    notes = "gloo: stock JAX\nalone: the whole problem on one device\nby_hand: with shard_map"
    return _step_table(setup, rows, "operation", notes)


def _step_table(setup: dict[str, Any], rows: list[Row], heading: str, notes: str) -> str:
    peers = _peers(rows)[1:]
    cells = [[heading, "ms", *(f"vs {peer}" for peer in peers)]]
    for row in rows:
        milliseconds = f"{statistics.median(row['seconds']['jaxmpi']) * 1e3:.3f}"
        cells.append([row["operation"], milliseconds, *(_ratio(row, peer) for peer in peers)])
    legend = "vs: how many times as fast a step is with jaxmpi; the median of the rounds, and their"
    return _laid_out(setup, cells, 1, f"{legend} range\n{notes}")


def _laid_out(setup: dict[str, Any], cells: list[list[str]], labels: int, legend: str) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if column < labels else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in cells
    ]
    heading = ", ".join(f"{name}: {value}" for name, value in setup.items())
    return "\n".join([heading, *lines, legend])


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    panels = list(dict.fromkeys((row["operation"], row["type"]) for row in rows))
    columns = min(3, len(panels))
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(4 * columns, 3 * lines), layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(lines, columns, number, title=", ".join(panel))
        own = [row for row in rows if (row["operation"], row["type"]) == panel]
        is_step = panel[0] == "train" or "bytes" not in own[0]
        for colour, peer in enumerate(_peers(rows)):
            timed = [row for row in own if peer in row["seconds"]]
            times = [statistics.median(row["seconds"][peer]) * 1e6 for row in timed]
            if times and is_step:
                axes.bar(peer, times[0], color=f"C{colour}")
            elif times:
                axes.loglog([row["bytes"] for row in timed], times, f"C{colour}o-", label=peer)
        axes.set_ylabel("microseconds")
        if not is_step:
            sizes = [row["bytes"] for row in own]
            axes.set_xticks(sizes, list(map(size_text, sizes)), fontsize=7)
            axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
            axes.legend(fontsize=8)
    figure.savefig(path, dpi=80)
