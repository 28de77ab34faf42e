"""Write a full run's results into the benchmarks page of the docs, and draw its bar chart."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.contenders import BY_NAME
from benchmarks.report import Figures

PAGE = Path(__file__).resolve().parents[1] / "docs/benchmarks.md"
START, END = "<!-- results:start -->", "<!-- results:end -->"
_CHART_TITLES = {
    "manywheel": "Repair torch CPU",
    "rename": "Repair torch CPU, editing its largest library",
    "cuda": "Repair torch CUDA",
    "check": "Check torch CPU",
}
_WIDTH, _LEFT, _LONGEST, _GROUP, _BAR = 720, 170, 440, 80, 18
_OURS, _THEIRS = "#2a6fdb", "#9aa3ad"


class DocsError(Exception):
    """The page cannot be updated."""


def require_updatable(page: Path, contenders: Collection[str]) -> None:
    """Raise DocsError unless every contender is included and the page has its two markers."""
    if missing := [name for name in BY_NAME if name not in contenders]:
        raise DocsError(f"only a full run goes into the docs, and this one lacks {', '.join(missing)}")
    text = page.read_text() if page.exists() else ""
    if text.count(START) != 1 or text.count(END) != 1 or text.index(END) < text.index(START):
        raise DocsError(f"{page} needs one {START} and, after it, one {END}")


def update(page: Path, contenders: Collection[str], results: str) -> None:
    """Replace the text between the page's markers with `results`."""
    require_updatable(page, contenders)
    text = page.read_text()
    page.write_text(f"{text.partition(START)[0]}{START}\n\n{results}\n\n{END}{text.partition(END)[2]}")


def chart(rows: Mapping[str, Figures]) -> str:
    """Return an SVG that shows manywheel's time beside its peer's for each task.

    All bars share one scale. The background is white, so that the chart can be read on a dark page.
    """
    times = {name: row["seconds"] or 0 for name, row in rows.items()}
    scale = _LONGEST / max(times[name] for ours in _CHART_TITLES for name in (ours, BY_NAME[ours].peer or ""))
    height = _GROUP * len(_CHART_TITLES) + 12
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328">',
        "<title>Seconds taken by manywheel and by its peers; shorter is better</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
    ]
    for number, (name, title) in enumerate(_CHART_TITLES.items()):
        top, peer = number * _GROUP + 24, BY_NAME[BY_NAME[name].peer or ""]
        ours = f"{times[name]:.1f} s, {rows[name]['speedup']:.0f}x as fast"
        lines.append(f'<text x="12" y="{top}" font-weight="bold">{escape(title)}</text>')
        lines += _bar(top + 8, "manywheel", times[name] * scale, _OURS, ours)
        lines += _bar(
            top + 30, peer.description, times[peer.name] * scale, _THEIRS, f"{times[peer.name]:.0f} s"
        )
    return "\n".join([*lines, "</svg>\n"])


def _bar(top: int, label: str, length: float, colour: str, figure: str) -> Iterator[str]:
    baseline = top + _BAR - 5
    yield f'<text x="{_LEFT - 8}" y="{baseline}" text-anchor="end">{escape(label)}</text>'
    yield f'<rect x="{_LEFT}" y="{top}" width="{length:.1f}" height="{_BAR}" fill="{colour}"/>'
    yield f'<text x="{_LEFT + length + 6:.1f}" y="{baseline}">{figure}</text>'
