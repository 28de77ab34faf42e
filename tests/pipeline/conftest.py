import sys
from pathlib import Path

import pytest

from tests.support.guides import write
from tests.support.inputs import WHEELS
from tests.support.plain import MODULE, SETUP

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A plain C extension in the current folder. Calling the result writes its config."""
    write(tmp_path / "checkout", {"plain.c": MODULE, "setup.py": SETUP})
    monkeypatch.chdir(tmp_path / "checkout")
    monkeypatch.setenv("PIP_FIND_LINKS", str(WHEELS))

    def configure(rest="", targets="cpu", python=PYTHON):
        head = f"project: plain\npython: [{python}]\ntargets: [{targets}]\nbuild: {{sccache: false}}\n"
        write(Path(), {"ci/manywheel.yml": head + rest})

    return configure
