"""The composite action under act, and the hook under pre-commit."""

import os
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.act import act_on_host, git
from tests.support.inputs import WHEELS
from tests.support.tools import REPOSITORY, copy_checkout, manywheel, run, tool


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(WHEELS))
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # pip inverts this variable: 0 turns compiling off
    return copy_checkout(tmp_path / "manywheel")


def test_the_action_passes_a_good_wheel_and_fails_a_broken_one(project, checkout, tmp_path):
    project.extension(needs=[project.library("liba.so")])
    user = tmp_path / "user"
    (user / "my wheels").mkdir(parents=True)
    shutil.copy(raw := project.wheel(), user / "my wheels")
    manywheel("repair", raw, "-w", user / "wheelhouse", env={"LD_LIBRARY_PATH": project.lib})
    uses = {"uses": "example/manywheel@v1"}
    given = {"wheels": "my wheels/*.whl", "command": "check", "arguments": "--ignore 'build-path:$(id) *'"}
    steps = [{"uses": "actions/checkout@v7"}, uses, {**uses, "with": given}]
    (user / ".github/workflows").mkdir(parents=True)
    workflow = {"name": "w", "on": "push", "jobs": {"prove": {"runs-on": "ubuntu-24.04", "steps": steps}}}
    (user / ".github/workflows/w.yml").write_text(yaml.safe_dump(workflow))

    status, results, log = act_on_host(
        user, tmp_path, "push", f"--local-repository=example/manywheel@v1={checkout}"
    )
    assert (status, results) == (1, {"prove": "failure"})
    assert log.index("check passed") < log.index("preflight passed") < log.index("check FAILED"), log
    assert "ignoring build-path:$(id) * changes nothing" in log


def test_the_action_refuses_a_glob_that_matches_nothing():
    inputs = {"INPUT_COMMAND": "both", "INPUT_WHEELS": "absent/*.whl"}
    done = run(REPOSITORY / "ci/run-action.sh", env={**os.environ, **inputs}, expect=2)
    assert done.stdout == "::error::no wheel matches absent/*.whl\n"


def test_the_hook_finds_drift(checkout, tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    monkeypatch.setenv("VIRTUALENV_NO_PERIODIC_UPDATE", "1")
    for command in (["init"], ["add", "."], ["commit", "--message=All"]):
        git(*command, cwd=checkout)
    Path("user/ci").mkdir(parents=True)
    monkeypatch.chdir("user")
    git("init")
    hooks = {
        "repo": str(checkout),
        "rev": git("rev-parse", "HEAD", cwd=checkout),
        "hooks": [{"id": "manywheel-workflows"}],
    }
    Path(".pre-commit-config.yaml").write_text(yaml.safe_dump({"repos": [hooks]}))
    Path("ci/manywheel.yml").write_text("project: p\npython: 3.12\ntargets: cpu\n")
    git("add", ".")
    assert "workflow-drift" in run(tool("pre-commit"), "run", expect=1).stdout
    manywheel("workflows")
    run(tool("pre-commit"), "run")
