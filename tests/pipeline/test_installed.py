"""manywheel installed outside the checkout, as its users have it."""

import re
import shutil
import sys

import pytest

from tests.support.inputs import WHEELS, published
from tests.support.plain import MODULE, SETUP
from tests.support.project import Installed
from tests.support.tools import copy_checkout, run


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_from_init_to_a_proven_wheel(tmp_path, source):
    published("hatchling-*")
    clone = copy_checkout(tmp_path / "clone")
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "built", clone)
        (requirement,) = (tmp_path / "built").glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-ma"],
        ):
            run("git", *command, cwd=clone)
        requirement = f"git+{clone.as_uri()}"
    tools = Installed(tmp_path / "tools")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        tools.python,
        "install",
        "--no-compile",
        "-f",
        WHEELS,
        requirement,
    )
    shutil.rmtree(clone)

    user = tmp_path / "user"
    user.mkdir()
    run("git", "init", cwd=user)
    (user / "plain.c").write_text(MODULE)
    (user / "setup.py").write_text(SETUP)
    env = {"PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": "/dev/null"}

    def installed(*arguments):
        return run(tools.folder / "bin/manywheel", *arguments, cwd=user, env=env | {"PIP_FIND_LINKS": WHEELS})

    name = re.search(r"manywheel run (\S+)", installed("init").stdout)[1]
    installed("workflows")
    installed("workflows", "--check")
    assert "plain wheels" in (user / ".github/workflows/wheels.yml").read_text()
    installed("build", name)
    run(tools.python, "-m", "manywheel.repair", *user.glob("dist/*.whl"), cwd=user, env=env)
    (wheel,) = user.glob("wheelhouse/plain-1.0-*manylinux*.whl")
    assert "preflight passed" in installed("preflight", wheel).stdout
