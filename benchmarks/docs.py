"""The results block of docs/benchmarks.md."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from benchmarks.contenders import BY_NAME

PAGE = Path(__file__).resolve().parents[1] / "docs/benchmarks.md"
START, END = "<!-- results:start -->", "<!-- results:end -->"


class DocsError(Exception):
    pass


def require_updatable(page: Path, contenders: Collection[str]) -> None:
    if missing := [name for name in BY_NAME if name not in contenders]:
        raise DocsError(f"only a whole run goes into the docs, and this one lacks {', '.join(missing)}")
    text = page.read_text() if page.exists() else ""
    if text.count(START) != 1 or text.count(END) != 1 or text.index(END) < text.index(START):
        raise DocsError(f"{page} needs one {START} and, after it, one {END}")


def update(page: Path, contenders: Collection[str], results: str) -> None:
    require_updatable(page, contenders)
    text = page.read_text()
    page.write_text(f"{text.partition(START)[0]}{START}\n\n{results}\n\n{END}{text.partition(END)[2]}")
