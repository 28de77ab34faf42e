"""Which versions count as releases."""

from __future__ import annotations

from packaging.version import InvalidVersion, Version


def is_release(version: str | None) -> bool:
    """Final, candidate and post versions are. Dev, alpha and beta versions are not, nor is no version."""
    try:
        parsed = Version(version or "")
    except InvalidVersion:
        return False
    return not parsed.is_devrelease and (parsed.pre is None or parsed.pre[0] == "rc")
