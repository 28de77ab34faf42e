"""Which GitHub repository is meant."""

from __future__ import annotations

import os
import re
import shutil

from manywheel import process
from manywheel.errors import InputError

_NAME = r"[A-Za-z0-9_-]+/(?!\.\.?$)[A-Za-z0-9_.-]+?"
_REMOTE = re.compile(
    rf"(?:[a-z+]+://(?:[^/]*@)?(?P<host>[^/:]+)(?::\d+)?/|(?:[^@/]*@)?(?P<ssh_host>[^/:]+):/?)"
    rf"(?P<name>{_NAME})(?:\.git)?/?"
)
_PUBLIC_HOSTS = ("github.com", "www.github.com", "ssh.github.com")
_FIX = "pass --repo OWNER/REPO"


def repository_name(given: str, remote: str) -> str:
    name = given or os.environ.get("GITHUB_REPOSITORY") or _from_remote(remote)
    if not re.fullmatch(_NAME, name):
        raise InputError.of("usage", "the repository is not written as OWNER/REPO", fix=_FIX)
    return name


def _from_remote(remote: str) -> str:
    url = process.capture(["git", "remote", "get-url", "--", remote]).stdout if shutil.which("git") else ""
    if not url:
        raise InputError.of(
            "usage", f"there is no git remote `{remote}` here to name the repository", fix=_FIX
        )
    # The URL is never shown, since it may hold a token.
    found = _REMOTE.fullmatch(url.strip())
    if not found:
        raise InputError.of("usage", f"the git remote `{remote}` is not a GitHub repository", fix=_FIX)
    host = (found["host"] or found["ssh_host"]).lower()
    if host not in _PUBLIC_HOSTS and not os.environ.get("GITHUB_API_URL"):
        fix = f"{_FIX}; for GitHub Enterprise, set GITHUB_API_URL"
        raise InputError.of("usage", f"the git remote `{remote}` is on {host}, not on github.com", fix=fix)
    return found["name"]
