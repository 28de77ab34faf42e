"""The environment in which check looks for a wheel's requirements."""

from __future__ import annotations

import contextlib
import tempfile
import venv
import zipfile
from collections.abc import Iterator
from pathlib import Path

from corpus.entries import Entry
from corpus.fetch import CACHE, fetch


@contextlib.contextmanager
def environment(entry: Entry) -> Iterator[str]:
    """A Python that has the entry's providers alone, so that no finding depends on this machine's."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        venv.create(folder, symlinks=True)
        site = next(Path(folder).glob("lib/*/site-packages"))
        for pin in entry.providers:
            # Unzipped, because an installer would refuse a wheel for another Python or processor.
            with zipfile.ZipFile(fetch(Entry(pin, entry.platform, entry.python))) as wheel:
                wheel.extractall(site)
        yield f"{folder}/bin/python"
