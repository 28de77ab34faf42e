"""Waiting until an index serves what was just published: Pages and CDNs take minutes."""

from __future__ import annotations

import re
import time
from fnmatch import fnmatchcase
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from manywheel import web
from manywheel.errors import FaultError

_SECONDS_BETWEEN_LOOKS = 15


def await_file(index: str, project: str, glob: str, seconds: float) -> None:
    url = f"{index.rstrip('/')}/{canonicalize_name(project)}/"
    deadline = time.monotonic() + seconds
    client = web.Client()
    while True:
        page = client.get(url, allow=(403, 404), headers={"Cache-Control": "no-cache"}).text
        if any(fnmatchcase(unquote(name), glob) for name in re.findall(r"[\w.%+!-]+\.whl", page)):
            return
        left = deadline - time.monotonic()
        if left <= 0:
            cause = f"lists no {glob} after {seconds:.0f} s"
            raise FaultError.of("not-served", cause, file=url, fix="see that `url` under `publish` is right")
        time.sleep(min(left, _SECONDS_BETWEEN_LOOKS))
