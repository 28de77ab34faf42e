import sys
from pathlib import Path

import pytest

from tests.support.inputs import WHEELS
from tests.support.plain import MODULE, SETUP

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def plain(monkeypatch):
    """A plain C extension in the test's folder. Calling the result writes its config and names the build."""
    monkeypatch.setenv("PIP_FIND_LINKS", str(WHEELS))
    monkeypatch.delenv("SCCACHE_BUCKET", raising=False)
    Path("plain.c").write_text(MODULE)
    Path("setup.py").write_text(SETUP)

    def configure(target="cpu", rest="build: {sccache: false}", variant=None):
        Path("ci").mkdir(exist_ok=True)
        Path("ci/manywheel.yml").write_text(f"project: plain\npython: {PYTHON}\ntargets: {target}\n{rest}\n")
        return f"py{PYTHON}-{variant or target}-x86_64"

    return configure
