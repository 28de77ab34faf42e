"""Workflows beside what a repository already has, and on runners that are not GitHub's."""

import base64
import json
import os
import re
import signal
import sys
import uuid
from pathlib import Path

import pytest
import tomli
import yaml

from manywheel.errors import InputError
from manywheel.workflows import render
from tests.support.act import git
from tests.support.containers import image, podman
from tests.support.in_process import call
from tests.support.mock_server import MockServer, Reply
from tests.support.plain import MODULE, SETUP
from tests.support.toolchains import bwrap
from tests.support.tools import run, tool

FOLDER = Path(".github/workflows")
OTHER = (
    "on: {workflow_call: {inputs: {version: {type: string, required: true}}, secrets: {KEY: {}}}}\njobs: {}\n"
)
KILLED_BEFORE_A_RENAME = """
import os, pathlib
from manywheel import cli

pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)
cli.main(["workflows"])
"""


def workflow(name="wheels.yml"):
    return yaml.load((FOLDER / name).read_text(), yaml.BaseLoader)


def own_workflow(name, text):
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / name).write_text(text)


def test_beside_a_hand_written_wheels_yml_the_name_differs_and_then_stays(generate):
    own_workflow("wheels.yml", "name: mine\n")
    assert "workflow-renamed" in [finding.code for finding in generate().findings]
    assert (FOLDER / "wheels.yml").read_text() == "name: mine\n" and "plan" in workflow("manywheel.yml")[
        "jobs"
    ]
    (FOLDER / "wheels.yml").unlink()
    call("workflows", "--check")
    generate(rest="workflows: {file: release.yml}")
    assert sorted(path.name for path in FOLDER.iterdir()) == ["_wheel-lane.yml", "release.yml"]


def test_init_fits_the_repository_and_its_suggestion_publishes():
    for name, text in {"plain.c": MODULE, "setup.py": SETUP}.items():
        Path(name).write_text(text)
    own_workflow("wheels.yml", "name: mine\n")
    git("init", "--initial-branch=trunk")
    git("remote", "add", "origin", "git@github.com:Some-One/plain.git")
    call("init")
    config = Path("ci/manywheel.yml")
    assert "a tag builds every wheel and publishes none" in config.read_text()
    config.write_text(config.read_text().replace("#publish:", "publish:"))
    call("workflows")
    main, loaded = workflow("manywheel.yml"), yaml.safe_load(config.read_text())
    assert (
        main["on"]["push"]["branches"] == ["trunk", "nightly", "release/**"] and "merge_group" in main["on"]
    )
    assert (
        loaded["publish"]["to"] == "github://Some-One/plain"
        and "docs/**" in loaded["workflows"]["skip_paths"]
    )
    assert "publish" in main["jobs"] and "concurrency" not in main["jobs"]["publish"]


def test_a_default_branch_that_starts_no_run_is_reported(generate):
    git("init")
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/develop")
    assert [finding.fix for finding in generate().findings] == ["add `workflows: {branches: [develop]}`"]
    assert not generate(rest="install_from: .\nworkflows: {branches: develop}").findings


def test_no_job_of_a_pull_request_can_reach_the_publish_runner(generate):
    generate(rest="runners: {publish: trusted}\npublish: {to: 's3://b', pypi: cpu}")
    jobs = [job for name in ("wheels.yml", "_wheel-lane.yml") for job in workflow(name)["jobs"].values()]
    there = [job for job in jobs if "trusted" in job.get("runs-on", "")]
    assert len(there) == 3
    for job in there:
        is_skipped = all(
            f"github.event_name != '{event}'" in job["if"] for event in ("pull_request", "merge_group")
        )
        is_diverted = re.search(
            r"'pull_request'.*'merge_group'\) && '\[.ubuntu-24.04.\]' \|\|", job["runs-on"]
        )
        assert is_skipped or is_diverted


def test_with_job_containers_every_job_on_a_runner_of_ones_own_has_one(generate):
    runners = "{x86_64: pods, general: pods, publish: pods, cuda: pods, rocm: pods, tpu: pods}"
    own_workflow("other.yml", OTHER)
    rest = f"runners: {runners}\nsdist: true\npublish: {{to: 's3://b', url: 'https://b.example'}}\n"
    generate(
        "[cpu, cu130, rocm7.2, tpu]", rest + "workflows: {job_containers: true, other_wheels: other.yml}"
    )
    for name in ("wheels.yml", "_wheel-lane.yml", "_tpu-test.yml"):
        for job_id, job in workflow(name)["jobs"].items():
            set_up = [
                step for step in job.get("steps", ()) if step.get("uses") == "./.github/actions/manywheel"
            ]
            assert "uses" in job or job["container"]["image"], job_id
            assert all(step["with"]["in-container"] for step in set_up), job_id
            assert not set_up or "chown" in job["steps"][-1]["run"], job_id
    assert "manylinux_2_28" in workflow()["jobs"]["cu130-x86_64"]["with"]["test-container"]


def test_the_cuda_test_gives_roots_files_back(generate, tmp_path):
    generate("cu130", "runners: {cuda: gpu}")
    last = workflow("_wheel-lane.yml")["jobs"]["cuda-test"]["steps"][-1]
    assert last["if"].startswith("always()")
    for folder in ("work/repo/repo", "work/_temp"):
        Path(folder).mkdir(parents=True)
    container = [
        f"--volume={tmp_path}/work:/__w",
        "--env=GITHUB_WORKSPACE=/__w/repo/repo",
        "--env=RUNNER_TEMP=/__w/_temp",
    ]
    script = "chown -R 1234:1235 /__w; mkdir -p /__w/{repo/repo/.manywheel,_temp/venv}/bin\n"
    podman("run", "--rm", *container, image("builder"), "bash", "-ec", script + last["run"])
    assert {(path.stat().st_uid, path.stat().st_gid) for path in Path("work").rglob("*")} == {(1234, 1235)}


def test_the_users_workflow_gets_the_version_and_the_secrets_that_it_declares(generate):
    own_workflow("other.yml", OTHER)
    generate(rest="secrets: [KEY, OTHER]\nworkflows: {other_wheels: .github/workflows/other.yml}")
    job = workflow()["jobs"]["other-wheels"]
    assert (list(job["with"]), list(job["secrets"])) == (["version"], ["KEY"])


@pytest.mark.parametrize(
    ("targets", "rest", "message"),
    [
        ("cpu", "workflows: {other_wheels: absent.yml}", "not a reusable workflow"),
        ("cpu", "workflows: {other_wheels: pushed.yml}", "not a reusable workflow"),
        ("cpu", "workflows: {other_wheels: needy.yml}", "requires os"),
        ("cpu", "workflows: {other_wheels: uploads.yml}", "asks for `id-token: write`"),
        ("cpu", "workflows: {other_artifacts: 'wheels-mac*'}", "may match manywheel's own"),
        ("cpu", "workflows: {other_artifacts: '*'}", "may match manywheel's own"),
        ("cpu", "workflows: {file: ../a.yml}", "not a file in"),
        ("{accelerator: cpu, image: none, runner: a}", "workflows: {job_containers: true}", "needs an image"),
        ("[cpu, xpu]", "publish: {pypi: {cpu: demo, xpu: Demo}}", "would both be demo"),
        ("cpu", "publish: {pypi: sdist}", "sdist is not built"),
        ("cpu", "sdist: true\npublish: {pypi: {sdist: other}}", "cannot be renamed"),
        ("cpu", "publish: {pypi: cpu, pypi_url: 'https://p.example'}", "go together"),
        ("[cpu, xpu]", "publish: {attach: 'p-{version}-{abi}.whl'}", "would get the same name"),
        ("cpu", "publish: {attach: 'p-{pyhton}.whl'}", "unknown placeholder"),
        ("cpu", "publish: {attach: 'p {abi}.whl'}", "would rename"),
    ],
)
def test_settings_that_cannot_work_are_refused(generate, targets, rest, message):
    own_workflow("pushed.yml", "on: push\n")
    own_workflow(
        "uploads.yml", "on: workflow_call\njobs: {a: {permissions: {contents: read, id-token: write}}}"
    )
    own_workflow("needy.yml", OTHER.replace("version", "os"))
    with pytest.raises(InputError, match=message):
        generate(targets, rest)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("runners: {general: a}\npublish: {to: /srv/whl}", "also runs the code of pull requests"),
        ("runners: {x86_64: a, publish: a}\npublish: {to: 's3://b'}", "also runs the code of pull requests"),
        ("publish: {to: 'github://o/r', url: 'https://o.example/r', pages_path: whl}", "does not end in"),
    ],
)
def test_risky_settings_get_a_warning(generate, rest, message):
    generate(rest=rest)
    assert message in call("workflows").stderr


@pytest.mark.parametrize(
    ("projects", "reason"), [(0, "no such publisher"), (1, "only 1 of a, b"), (2, ""), (5, "")]
)
def test_the_login_to_pypi_shows_the_reason_and_never_the_token(generate, projects, reason):
    generate(rest="publish: {pypi: cpu}")
    jobs = workflow()["jobs"]
    assert "pypi-login" in jobs["complete"]["needs"]
    assert jobs["pypi-login"]["environment"] == jobs["pypi"]["environment"]
    # A macaroon is binary, and each of its caveats is JSON after a length.
    caveat = json.dumps([2, [str(uuid.uuid4()) for _ in range(projects)]], separators=(",", ":")).encode()
    macaroon = b"\2\1\4host\0\2\x0b[0,900,0]\0\2\xcc\1" + caveat + b"\0\0\6 " + bytes(range(224, 256))
    token = base64.urlsafe_b64encode(macaroon).decode().rstrip("=")
    refusal = Reply(422, {"message": "Token request failed", "errors": [{"description": reason}]})
    with MockServer() as server:
        server.route("GET", "/_/oidc/audience", lambda _: {"audience": "pypi"})
        server.route("GET", "/token", lambda request: {"value": f"for-{request.query['audience']}"})
        granted = {"success": True, "token": f"pypi-{token}"}
        server.route("POST", "/_/oidc/mint-token", lambda _: granted if projects else refusal)
        variables = {
            "PYPI": f"{server.url}/_/oidc",
            "NAMES": '["a", "b"]',
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{server.url}/token?a=1",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "job",
            "PATH": f"{Path(tool('jq')).parent}:{Path(tool('curl')).parent}",
        }
        script = jobs["pypi-login"]["steps"][0]["run"]
        done = run("/bin/bash", "-eo", "pipefail", "-c", script, env=variables, expect=None)
    assert json.loads(server.requests[-1].body) == {"token": "for-pypi"}
    assert bool(done.returncode) is bool(reason) and reason in done.stderr
    assert token[:10] not in done.stdout + done.stderr


def test_the_jobs_install_what_the_extra_for_pypi_has():
    project = tomli.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert list(render._PYPI_EXTRA) == project["optional-dependencies"]["pypi"]


def test_the_next_run_removes_what_a_killed_one_left(generate):
    generate()
    before = sorted(Path(".github").rglob("*"))
    config = Path("ci/manywheel.yml")
    config.write_text((text := config.read_text()).replace("targets: cpu", "targets: [cpu, tpu]"))
    run(sys.executable, "-c", KILLED_BEFORE_A_RENAME, expect=-signal.SIGKILL)
    assert list(FOLDER.glob(".*.tmp"))
    config.write_text(text)
    call("workflows")
    assert sorted(Path(".github").rglob("*")) == before


def test_init_on_a_full_disk_leaves_both_files_as_they_were():
    Path("setup.py").write_text(SETUP)
    Path("ci").mkdir()
    init = f"{sys.executable} -m manywheel init"
    script = f"{init}; cp -r ci before; cat /dev/zero > ci/filler || true; "
    script += f"! {init} --force; rm ci/filler; diff -r ci before"
    done = run(
        bwrap(),
        "--dev-bind",
        "/",
        "/",
        "--size",
        "400000",
        "--tmpfs",
        os.path.abspath("ci"),
        "sh",
        "-ec",
        script,
    )
    assert "error[io-error]" in done.stderr
