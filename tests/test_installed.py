"""manywheel installed outside the checkout, as its users have it."""

import shutil
import sys

import pytest

from tests.support.inputs import WHEELS, published
from tests.support.project import Installed
from tests.support.saxpy import build_saxpy
from tests.support.tools import REPOSITORY, run, tool


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_repair_preflight_and_workflows(tmp_path, source):
    published("hatchling-*")
    clone = tmp_path / "clone"
    listed = run(tool("git"), "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).stdout
    for name in (name for name in listed.splitlines() if (REPOSITORY / name).exists()):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, clone / name)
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

    user = tmp_path / "saxpy"
    wheel = build_saxpy(user)
    (user / "ci").mkdir()
    (user / "ci/manywheel.yml").write_text(
        "project: saxpy\npython: 3.12\ntargets: [{accelerator: cpu}]\ninstall_from: .\n"
    )
    env = {"PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": "/dev/null"}
    run(tools.python, "-m", "manywheel.repair", wheel, "--preflight", cwd=user, env=env)
    run(tools.folder / "bin/manywheel", "workflows", cwd=user, env=env)
    run(tools.folder / "bin/manywheel", "workflows", "--check", cwd=user, env=env)
    assert "saxpy" in (user / ".github/workflows/wheels.yml").read_text()

    shutil.rmtree(user / "build")
    installed = Installed(tmp_path / "env", *user.glob("wheelhouse/*.whl"))
    assert installed.run("import saxpy; print(saxpy.saxpy(2, [1, 2], [3, 4]))").stdout == "[5.0, 8.0]\n"
