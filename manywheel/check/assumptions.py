"""What an extension may count on having happened before it is loaded."""

from __future__ import annotations

from collections.abc import Iterable

from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.torch import TORCH

PRELOAD_MODULE = "_manywheel_preload"


def relies_on_torch(project: str, needed: Iterable[str], catalog: Catalog) -> bool:
    """By convention, whatever links torch's own libraries is loaded after `import torch`."""
    libraries = (catalog.runtimes[TORCH].find(name) for name in needed)
    return project != TORCH and any(library and not library.generic for library in libraries)
