import os
import re
import sys

import pytest

from manywheel.environments.venv import installer_variables, pip_settings
from manywheel.errors import InputError
from tests.support.tools import run


def test_pips_files_are_read_in_pips_order(tmp_path, monkeypatch):
    files = {
        "xdg/pip/pip.conf": "timeout = 1\nretries = 1",
        ".pip/pip.conf": "timeout = 2\nretries = 2",
        ".config/pip/pip.conf": "timeout = 3",
        "named": "timeout = 4",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"[global]\n{text}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "xdg"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    for named in ("absent", "named"):
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / named))
        shown = " ".join(run(sys.executable, "-m", "pip", "install", "--help").stdout.split())
        for key in ("timeout", "retries"):
            assert pip_settings()[key] == re.search(rf"--{key} <.*?default:? (\d)", shown)[1]
    (tmp_path / "named").write_text("[install]\nretries = 7\ntimeout = 7\n[global]\nretries = 8\n")
    monkeypatch.setenv("PIP_TIMEOUT", "9")
    expected = {"PIP_RETRIES": "7", "PIP_TIMEOUT": "9", "PIP_CONFIG_FILE": os.devnull}
    assert installer_variables().items() >= expected.items()
    (tmp_path / "named").write_text("no section")
    with pytest.raises(InputError, match="named: pip's configuration"):
        pip_settings()
