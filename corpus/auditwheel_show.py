"""The tag that `auditwheel show` gives a wheel. It is slow, so answers are kept."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

from corpus.fetch import CACHE

REFUSED = "refused"


def auditwheel_tag(wheel: Path) -> str:
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    answer = CACHE / f"auditwheel-{importlib.metadata.version('auditwheel')}" / f"{digest}.json"
    if not answer.exists():
        answer.parent.mkdir(parents=True, exist_ok=True)
        done = _show(wheel)
        if not done.stdout:
            # It crashes when a musl binary's libc.so leads it to the host's, which is a linker script.
            done = _show(wheel, "--ldpaths", str(answer.parent))
        if not done.stdout:
            raise RuntimeError(f"auditwheel show gives no answer:\n{done.stderr}")
        answer.write_text(done.stdout)
    shown = json.loads(answer.read_text())
    overall, by_symbols = shown.get("overall_tag", REFUSED), shown.get("sym_tag", REFUSED)
    return str(overall) if overall == by_symbols else f"{overall}, by symbols {by_symbols}"


def _show(wheel: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "auditwheel", "show", "--json", *flags, str(wheel)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
