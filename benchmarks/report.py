"""From measurements to figures, verdicts and a table."""

from __future__ import annotations

from collections.abc import Mapping

from benchmarks.contenders import BASELINE, CONTENDERS, Target
from benchmarks.measure import Measurement

Figures = dict[str, float | None]  # None where a figure does not apply, or the baseline did not run

_MB = 1e6
_COLUMNS = {
    "seconds": ("Time", "{:.2f} s"),
    "speedup": ("vs auditwheel", "{:.1f}x"),
    "own_memory_mb": ("Own memory", "{:.0f} MB"),
    "child_memory_mb": ("patchelf", "{:.0f} MB"),
    "temporary_disk_mb": ("Temp disk", "{:.0f} MB"),
    "size_mb": ("Output", "{:.1f} MB"),
    "size_ratio": ("vs auditwheel", "{:.3f}x"),
}
_NOTES = """\
Times are medians. Memory is the kernel's high-water mark; disk is sampled, so a brief peak can be missed.
<=: Linux starts a child's mark at its parent's, so a child smaller than its parent shows only a bound."""


def figures(results: Mapping[str, Measurement]) -> dict[str, Figures]:
    baseline = results.get(BASELINE)
    return {
        name: {
            "seconds": result.seconds,
            "speedup": baseline.seconds / result.seconds if baseline else None,
            "own_memory_mb": result.own_memory / _MB,
            "child_memory_mb": result.child_memory / _MB or None,
            "temporary_disk_mb": result.temporary_disk / _MB,
            "size_mb": result.output_size / _MB or None,
            "size_ratio": result.output_size / baseline.output_size
            if baseline and result.output_size
            else None,
        }
        for name, result in results.items()
    }


def verdict(target: Target, rows: Mapping[str, Figures]) -> str:
    value = rows.get(target.contender, {}).get(target.figure)
    if value is None:
        return "not measured"
    return "met" if (value >= target.bound if target.at_least else value <= target.bound) else "missed"


def describe(target: Target, rows: Mapping[str, Figures]) -> str:
    line = f"{verdict(target, rows):<12}  {target.contender}: {target.description.format(target.bound)}"
    row = rows.get(target.contender, {})
    return line if row.get(target.figure) is None else f"{line} ({_cell(row, target.figure)})"


def table(rows: Mapping[str, Figures]) -> str:
    titles = {contender.name: contender.description for contender in CONTENDERS}
    lines = [["", *(heading for heading, _ in _COLUMNS.values())]]
    lines += [[titles[name], *(_cell(row, key) for key in _COLUMNS)] for name, row in rows.items()]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    text = ("  ".join([title.ljust(first), *map(str.rjust, cells, widths)]) for title, *cells in lines)
    return "\n".join([*text, "", _NOTES])


def _cell(row: Figures, key: str) -> str:
    value = row[key]
    if value is None:
        return "-"
    only_a_bound = key == "child_memory_mb" and value <= (row["own_memory_mb"] or 0)
    return ("<=" if only_a_bound else "") + _COLUMNS[key][1].format(value)
