"""What the caller may ask of a preflight. Each field is the flag of the same name."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from manywheel.catalog import runtimes
from manywheel.catalog.runtimes import Catalog
from manywheel.errors import InputError
from manywheel.findings import error


@dataclass(frozen=True)
class PreflightOptions:
    python: str | None = None
    imports: tuple[str, ...] = ()
    timeout: float = 120
    allow: tuple[str, ...] = ()
    catalog: Catalog = field(default_factory=runtimes.load, repr=False)

    installer: str = "pip"
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    pre: bool = False

    def __post_init__(self) -> None:
        if mistakes := [error("usage", cause) for cause in self._mistakes()]:
            raise InputError(*mistakes)

    def _mistakes(self) -> Iterator[str]:
        if not 0 < self.timeout < float("inf"):
            yield f"--timeout must be a number of seconds above 0, not {self.timeout}"
        if self.installer not in ("pip", "uv"):
            yield f"--installer must be pip or uv, not {self.installer}"
        for module in self.imports:
            if not all(part.isidentifier() for part in module.split(".")):
                yield f"--import {module} is not the name of a module"
