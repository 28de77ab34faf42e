import sys

import pytest

from manywheel.environments import pythons
from manywheel.environments.pythons import Interpreter


@pytest.mark.parametrize(("machine", "oldest"), [("x86_64", "manylinux1"), ("aarch64", "manylinux2014")])
def test_the_tags_that_install_go_back_as_far_as_pip_s(machine, oldest):
    interpreter = Interpreter("python", "3.12", "3.12.0", "2.36", machine, "/", [], [], [])
    assert interpreter.platforms[-2:] == [f"{oldest}_{machine}", f"linux_{machine}"]


def test_the_search_passes_over_a_shim_that_does_not_run(tmp_path, monkeypatch):
    pretend = f'#!/bin/sh\n{sys.executable} "$@" | /bin/sed \'s/"version": "[^"]*/"version": "3.99/\''
    programs = {"bin/python3.99": "#!/bin/sh\nexit 127", "pyenv/versions/3.99.1/bin/python": pretend}
    for name, text in programs.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    assert pythons.search("3.99") == str(tmp_path / "pyenv/versions/3.99.1/bin/python")
    assert pythons.search("3.98") is None
