"""What the resolver asks about a library that the wheel lacks. `repair.gpu.supply` has the real answers."""

from __future__ import annotations

from collections.abc import Sequence

from manywheel.catalog.runtimes import Catalog
from manywheel.deps.layout import Binary
from manywheel.repair.graph import Need


class Supplier:
    """Other wheels and toolkits as sources of libraries. This one has none."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def link(self, name: str, chain: Sequence[Binary]) -> Need | None:
        return None

    def find(self, name: str, chain: Sequence[Binary]) -> tuple[Binary, str] | None:
        """A file to bundle from outside the loader's usual places, and the reason."""
        return None

    def advice(self, name: str) -> str:
        return "add its folder to LD_LIBRARY_PATH"
