"""How fresh each variant's nightly is."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from manywheel.release.index.layout import JSON_PAGE, NIGHTLY
from manywheel.release.index.manifest import parse_time
from manywheel.release.index.stores import open_store
from manywheel.release.index.summary import Summary
from manywheel.text import without_credentials


def newest_nightlies(
    destination: str, project: str, pages: Path | None = None
) -> Mapping[str, tuple[str, datetime]]:
    """By variant: the highest nightly version that is not yanked, and when its last wheel was uploaded.

    `destination` is what `publish` takes, or the index's public URL. An index that does not exist is empty.
    """
    if destination.startswith(("http://", "https://")):
        from manywheel.http import Client  # slow to import

        url = f"{destination.rstrip('/')}/{JSON_PAGE}"
        with contextlib.closing(Client()) as client:
            response = client.get(url, allow=[404], headers={"Cache-Control": "no-cache"})
        summary = Summary.parse(response.content, without_credentials(url)) if response.ok else Summary()
    else:
        store = open_store(destination, pages)
        document = store.read(JSON_PAGE)
        summary = Summary.parse(document.content, store.describe(JSON_PAGE)) if document else Summary()
    return {
        place.variant: (newest.version, parse_time(newest.uploaded))
        for place, newest in summary.places.items()
        if newest and place.channel == NIGHTLY and place.project == canonicalize_name(project)
    }
