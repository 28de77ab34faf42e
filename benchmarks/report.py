"""Turn measurements into figures, verdicts on the targets, and a report in Markdown."""

from __future__ import annotations

from collections.abc import Mapping

from benchmarks.contenders import BY_NAME, TARGETS, Contender, Target
from benchmarks.measure import Measurement

Figures = dict[str, float | None]  # None where a figure does not apply, or the peer did not run

_MB = 1e6
_COLUMNS = {
    "seconds": ("Time", "{:.2f} s"),
    "runs": ("Runs", "{}"),
    "speedup": ("Speedup", "{:.1f}x"),
    "floor_ratio": ("Time vs floor", "{:.2f}x"),
    "own_memory_mb": ("Own memory", "{:.0f} MB"),
    "child_memory_mb": ("Largest child", "{:.0f} MB"),
    "temporary_disk_mb": ("Temp disk", "{:.0f} MB"),
    "size_mb": ("Output", "{:.1f} MB"),
    "size_ratio": ("Size vs peer", "{:.3f}x"),
}
_NOTES = """\
Times are medians. Memory is the kernel's high-water mark; disk is sampled, so a brief peak can be missed.
`<=`: Linux starts a child's mark at its parent's, so a child smaller than its parent shows only a bound."""


def figures(results: Mapping[str, Measurement]) -> dict[str, Figures]:
    """Return each contender's figures, with its ratios to its peer and to the floor."""
    return {name: _figures_of(BY_NAME[name], results) for name in results}


def _figures_of(contender: Contender, results: Mapping[str, Measurement]) -> Figures:
    result = results[contender.name]
    peer = results.get(contender.peer) if contender.peer else None
    floor = results.get(contender.floor) if contender.floor else None
    times: Figures = {
        "seconds": result.seconds,
        "runs": len(result.run_seconds),
        "speedup": peer.seconds / result.seconds if peer else None,
        "floor_ratio": result.seconds / floor.seconds if floor else None,
    }
    if contender.only_time:
        return dict.fromkeys(_COLUMNS) | times
    return times | {
        "own_memory_mb": result.own_memory / _MB,
        "child_memory_mb": result.child_memory / _MB or None,
        "temporary_disk_mb": result.temporary_disk / _MB,
        "size_mb": result.output_size / _MB or None,
        "size_ratio": result.output_size / peer.output_size if peer and result.output_size else None,
    }


def verdict(target: Target, rows: Mapping[str, Figures]) -> str:
    """Return "met", "missed" or "not measured" for a target."""
    value = rows.get(target.contender, {}).get(target.figure)
    if value is None:
        return "not measured"
    return "met" if (value >= target.bound if target.at_least else value <= target.bound) else "missed"


def render(setup: Mapping[str, str], inputs: Mapping[str, str], rows: Mapping[str, Figures]) -> str:
    """Return the whole report. `inputs` has a description of each input that was used, by name."""
    parts = ["\n".join(f"- {key.capitalize()}: {value}" for key, value in setup.items())]
    for name, description in inputs.items():
        if own := {contender: row for contender, row in rows.items() if BY_NAME[contender].input == name}:
            parts += [f"{description}:", table(own)]
    return "\n\n".join([*parts, _NOTES, _targets_table(rows)])


def table(rows: Mapping[str, Figures]) -> str:
    """Return a table of these contenders, with only the columns that apply to any of them."""
    keys = [key for key in _COLUMNS if any(row[key] is not None for row in rows.values())]
    lines = [["Name", "What", "Peer", *(_COLUMNS[key][0] for key in keys)]]
    for name, row in rows.items():
        contender = BY_NAME[name]
        lines.append([name, contender.description, contender.peer or "-", *(_cell(row, key) for key in keys)])
    return markdown(lines)


def _targets_table(rows: Mapping[str, Figures]) -> str:
    lines = [["Name", "Target", "Measured", "Verdict"]]
    for target in TARGETS:
        measured = _cell(rows.get(target.contender, {}), target.figure)
        lines.append(
            [target.contender, target.description.format(target.bound), measured, verdict(target, rows)]
        )
    return markdown(lines)


def markdown(lines: list[list[str]]) -> str:
    """Return a Markdown table with aligned columns. The first line is the heading."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in ruled)


def _cell(row: Figures, key: str) -> str:
    value = row.get(key)
    if value is None:
        return "-"
    if key == "seconds" and value < 0.1:
        return f"{value * 1000:.1f} ms"
    only_a_bound = key == "child_memory_mb" and value <= (row["own_memory_mb"] or 0)
    return ("<=" if only_a_bound else "") + _COLUMNS[key][1].format(value)
