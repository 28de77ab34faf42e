"""What a run decides to build, and how its result is checked against that plan."""

import json
import re
from pathlib import Path

import pytest

from manywheel import config, matrix
from manywheel.errors import FaultError, InputError
from manywheel.pipeline import verify
from manywheel.pipeline.plan import plan_run
from manywheel.pipeline.publishing import publish_commands
from tests.support.act import git

PASSED = {"result": "success"}
INDEX = "publish: {to: 's3://b/whl', url: 'https://wheels.example/whl/', pypi: cu130, keep_days: 3}"


def project(rest=INDEX):
    Path("version.txt").write_text("2.14.0a0\n")
    Path("m.yml").write_text(f"project: p\npython: [3.12, 3.11]\ntargets: [cpu, cu126, cu130, tpu]\n{rest}")
    loaded = config.load(Path("m.yml"))
    return loaded, matrix.plan(loaded)


def plan(event="push", ref="refs/heads/main", rest=INDEX, version="", only=()):
    github = {"GITHUB_EVENT_NAME": event, "GITHUB_REF": ref, "GITHUB_RUN_NUMBER": "57"}
    return plan_run(*project(rest), github, version, only)


def tag(*names):
    git("init")
    git("commit", "--allow-empty", "--message=Change")
    for name in names:
        git("tag", "--annotate", "--message=Tag", name)


@pytest.mark.parametrize(
    ("event", "ref", "typed", "expected"),
    [
        ("push", "refs/heads/main", "", ("2.14.0.devDATE", "", "none")),
        ("push", "refs/heads/v2-fixes", "", ("2.14.0.devDATE", "", "none")),
        ("push", "refs/heads/nightly", "", ("2.14.0.devDATE", "57", "nightly")),
        ("schedule", "refs/heads/main", "", ("2.14.0.devDATE", "57", "nightly")),
        ("push", "refs/tags/v2.14.0-rc2", "", ("2.14.0", "2", "test")),
        ("push", "refs/tags/2.14.0-rc2", "", ("2.14.0", "2", "test")),
        ("push", "refs/tags/v2.14.0b1", "", ("2.14.0b1", "", "test")),
        ("workflow_dispatch", "refs/heads/main", "", ("2.14.0.devDATE", "", "none")),
        ("workflow_dispatch", "refs/heads/main", "nightly", ("2.14.0.devDATE", "57", "nightly")),
        ("workflow_dispatch", "refs/tags/v2.14.0-rc3", "", ("2.14.0", "3", "test")),
        ("pull_request", "refs/tags/v2.14.0-rc2", "nightly", ("2.14.0.devDATE", "", "none")),
        ("pull_request_target", "refs/heads/nightly", "", ("2.14.0.devDATE", "", "none")),
    ],
)
def test_the_event_and_the_ref_decide(event, ref, typed, expected):
    run = plan(event, ref, version=typed)
    assert (re.sub(r"20\d{6}", "DATE", run.version), run.build_tag, run.action) == expected


def test_a_final_tag_promotes_only_from_its_last_candidates_commit():
    with pytest.raises(FaultError, match="no candidate"):
        plan(ref="refs/tags/v2.14.0")
    tag("v2.14.0-rc9", "v2.14.0")
    run = plan(ref="refs/tags/v2.14.0")
    assert (run.action, run.channel, run.lanes) == ("promote", "release", {})
    assert "--candidate=9" in publish_commands(*project(), run, Path("w"), None)[0]
    tag("v2.14.0-rc10")
    with pytest.raises(FaultError, match=r"same commit as its last candidate, v2\.14\.0-rc10"):
        plan(ref="refs/tags/v2.14.0")


@pytest.mark.parametrize(("rest", "action"), [("", "none"), ("publish: {pypi: cpu}", "pypi")])
def test_with_no_index_a_final_tag_builds(rest, action):
    run = plan(ref="refs/tags/v2.14.0", rest=rest)
    assert (run.version, run.action, len(run.lanes)) == ("2.14.0", action, 4)


def test_a_tag_must_agree_with_the_source_and_a_typed_version_must_be_one():
    with pytest.raises(FaultError, match=r"has version 2\.14\.0a0, but the tag is for 2\.15\.0"):
        plan(ref="refs/tags/v2.15.0-rc1")
    with pytest.raises(InputError, match="`nightyl` is not a version"):
        plan("workflow_dispatch", version="nightyl")


def test_a_second_attempt_at_a_nightly_gets_new_file_names():
    github = {"GITHUB_EVENT_NAME": "schedule", "GITHUB_RUN_NUMBER": "57", "GITHUB_RUN_ATTEMPT": "2"}
    assert plan_run(*project(), github, "", ()).build_tag == "57_2"


def test_an_abi3_pull_request_builds_with_the_python_that_build_will_use():
    lane = plan("pull_request", rest="abi3: true\npull_request: {python: 3.12}").lanes["cpu-x86_64"]
    assert lane == {
        "builds": ["3.11"],
        "pythons": ("3.12", "3.11"),
        "build_jobs": ["3.11"],
        "test_jobs": ["3.12+3.11"],
    }


def test_a_nightly_sorts_above_what_has_been_released():
    tag("v2.14.0", "2.14.1", "v2.14.2-rc1", "vnext")
    assert plan("schedule").version.startswith("2.14.2.dev")


def test_pull_requests_build_little_and_so_do_pushes_and_merge_groups():
    one = {"pythons": ("3.11",), **{key: ["3.11"] for key in ("builds", "build_jobs", "test_jobs")}}
    small = dict.fromkeys(("cpu-x86_64", "cu130-x86_64"), one)
    assert plan("pull_request").lanes == plan().lanes == plan("merge_group").lanes == small
    assert (
        len(plan(rest="workflows: {push: all}").lanes)
        == len(plan("schedule", rest="nightly: 7:30").lanes)
        == 4
    )
    assert list(plan("workflow_dispatch", only=["*-cu126-*"]).lanes) == ["cu126-x86_64"]


def test_a_released_version_and_some_builds_are_added_to_that_release():
    with pytest.raises(InputError, match="not the tag of a release"):
        plan("workflow_dispatch", version="v2.14.0", only=["*"])
    tag("v2.14.0", "v2.14.0-rc1")
    for version, only in (("v2.14.0-rc1", ["*"]), ("v2.14.0", [])):
        with pytest.raises(InputError):
            plan("workflow_dispatch", version=version, only=only)
    run = plan("workflow_dispatch", version="v2.14.0", only=["*-cu126-*"])
    assert (run.action, run.pypi, list(run.lanes)) == ("add", False, ["cu126-x86_64"])
    wheel(run, "3.11", "cu126")
    (command,) = publish_commands(*project(), run, Path("w"), None)
    assert command[2:] == ["--only=*-cu126-*", "--channel=release", f"--commit={git('rev-parse', 'HEAD')}"]

    tag("v2.13.0")
    with pytest.raises(FaultError) as refusal:
        plan("workflow_dispatch", version="v2.13.0", only=["*"])
    assert "branch from v2.13.0" in refusal.value.findings[0].fix


def wheel(run, python, variant="cu130", version=None):
    abi = f"cp{python.replace('.', '')}"
    Path("w").mkdir(exist_ok=True)
    Path(f"w/p-{version or run.version}+{variant}-2-{abi}-{abi}-manylinux_2_28_x86_64.whl").touch()


def test_a_lane_needs_its_jobs_and_exactly_its_wheels():
    rest = "runners: {cuda: gpu}"
    run, lane = plan(ref="refs/tags/v2.14.0-rc2", rest=rest), project(rest)[1].lanes[2]
    needs = {"build": PASSED, "preflight": PASSED, "cuda-test": {"result": "skipped"}}
    wheel(run, "3.11")
    wheel(run, "3.12", version="2.13.0")
    with pytest.raises(FaultError) as caught:
        verify.verify_lane(run, lane, needs, Path("w"))
    assert [f.code for f in caught.value.findings] == ["job-not-passed", "wheel-missing", "unexpected-wheel"]
    next(Path("w").glob("*2.13.0*")).unlink()
    wheel(run, "3.12")
    assert verify.verify_lane(run, lane, needs | {"cuda-test": PASSED}, Path("w")) == ["3.12", "3.11"]


@pytest.mark.parametrize(
    ("job", "faults"),
    [
        ({**PASSED, "outputs": {"proven": "3.11 3.12"}}, []),
        ({**PASSED, "outputs": {"proven": "3.11"}}, ["wheel-missing"]),
        ({"result": "failure", "outputs": {"proven": "3.11 3.12"}}, ["job-not-passed"]),
        ({"result": "skipped", "outputs": None}, ["job-not-passed", "wheel-missing"]),
        ({}, ["job-not-passed", "wheel-missing"]),
    ],
)
def test_the_last_job_checks_every_lane_against_the_plan(job, faults):
    run = plan("schedule")
    whole = {**PASSED, "outputs": {"proven": "3.11 3.12"}}
    needs = {"plan": {**PASSED, "outputs": {"plan": run.dumps()}}, "tpu-x86_64": PASSED}
    needs |= {"cpu-x86_64": whole, "cu126-x86_64": whole, "cu130-x86_64": job}
    result = verify.verify_run(*project(), json.loads(json.dumps(needs)))
    assert [finding.code for finding in result.findings] == faults
    indexes = [f"https://wheels.example/whl/nightly/{variant}" for variant in ("cpu", "cu126", "cu130")]
    assert [install["index"] for install in result.installs] == indexes[: 2 if faults else 3]


def test_a_failed_plan_fails_the_last_job():
    with pytest.raises(FaultError, match="the job plan"):
        verify.verify_run(*project(), {"plan": {"result": "failure"}})


def test_on_s3_lanes_publish_their_own_nightlies_and_the_last_job_prunes():
    run = plan("schedule")
    wheel(run, "3.11")
    ((command, _, only),) = publish_commands(*project(), run, Path("w"), "cu130-x86_64")
    assert (command, only) == ("publish", "--only=py3.11-cu130-x86_64")
    assert publish_commands(*project(), run, Path("w"), None) == [["release", "prune"]]


def test_a_candidate_is_published_against_the_whole_matrix():
    run = plan(ref="refs/tags/v2.14.0-rc2")
    wheel(run, "3.11")
    ((command, file),) = publish_commands(*project(), run, Path("w"), None)
    assert (command, Path(file).exists()) == ("publish", True)
