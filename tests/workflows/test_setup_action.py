"""The set-up action's script, run by bash against a `docker` that records its arguments."""

import grp
import os
import re
from pathlib import Path

import pytest
import yaml

from manywheel import __version__
from tests.support.tools import run, tool

RECORDER = """#!/bin/bash
printf '%s\\0' "$@" $'\\n' >> "$CALLS"
case "$*" in run*) echo c0ffee ;; *--version) echo "manywheel $FOUND" ;; esac
"""
RUNNERS = "install_from: .\nrunners: {cuda: a, rocm: b, xpu: c, tpu: d}"


def load(name):
    return yaml.safe_load(Path(".github", name).read_text(encoding="utf-8"))


def set_up(expect=0, found=__version__, **variables):
    """Run the script, and return its calls of docker and its output."""
    step = load("actions/manywheel/action.yml")["runs"]["steps"][-1]
    temp = Path("runner temp").resolve()
    (temp / "bin").mkdir(parents=True)
    (temp / "bin/docker").write_text(RECORDER)
    (temp / "bin/docker").chmod(0o755)
    (temp / "calls").touch()
    env = {
        "PATH": f"{temp / 'bin'}:{os.environ['PATH']}",
        **{name: str(temp / name.lower()) for name in ("CALLS", "GITHUB_ENV", "GITHUB_PATH")},
        "RUNNER_TEMP": str(temp),
        "FOUND": found,
        "INSTALL_FROM": re.sub(r"\$\{\{ '(.*?)' \}\}", r"\1", step["env"]["INSTALL_FROM"]),
        "TOOL_PYTHON": "/opt/python/cp312-cp312/bin/python",
        "IMAGE": "image",
        **variables,
    }
    done = run("bash", "-eo", "pipefail", "-c", step["run"], env=env, expect=expect)
    return [call.split("\0") for call in (temp / "calls").read_text().split("\0\n\0")[:-1]], done.stdout


def options_of(start):
    assert start[:3] == ["run", "--detach", "--rm"]
    assert start[-4:] == ["--entrypoint", "sleep", "image", "5d"]
    return start[3 : start.index("--volume")]


def test_rocm_is_tested_by_docker_run_with_its_devices(generate):
    generate("[rocm7.2]", RUNNERS)
    job = load("workflows/_wheel-lane.yml")["jobs"]["device-test"]
    assert "container" not in job
    assert options_of(set_up(OPTIONS=job["env"]["DOCKER_rocm"])[0][0]) == [
        "--device=/dev/mem",
        "--device=/dev/kfd",
        "--device=/dev/dri",
        "--group-add=video",
        "--group-add=daemon",
    ]


def test_xpu_gets_the_number_that_the_render_group_has_on_the_host(generate):
    generate("[xpu]", RUNNERS)
    options = load("workflows/_wheel-lane.yml")["jobs"]["device-test"]["env"]["DOCKER_xpu"]
    render = [f"--group-add={group.gr_gid}" for group in grp.getgrall() if group.gr_name == "render"]
    assert options_of(set_up(OPTIONS=options)[0][0]) == [
        "--device=/dev/mem",
        "--device=/dev/dri",
        "--group-add=video",
        "--env=ZE_AFFINITY_MASK",
        *render,
    ]


def test_the_tpu_container_gets_the_host_and_its_variables(generate):
    generate("[cpu, tpu]", RUNNERS)
    steps = load("workflows/_tpu-test.yml")["jobs"]["test"]["steps"]
    options = options_of(set_up(OPTIONS=steps[1]["with"]["docker-options"])[0][0])
    assert options[:4] == [
        "--privileged",
        "--network=host",
        "--ipc=host",
        "--env=PJRT_DEVICE=TPU",
    ]
    assert (len(options), options[-1]) == (17, "--env=TPU_WORKER_HOSTNAMES")
    assert any(step.get("run", "").endswith("--require-device") for step in steps)


def test_cuda_is_tested_in_a_job_container_and_only_where_a_runner_has_that_processor(generate):
    generate("{accelerator: cu130, arch: [x86_64, aarch64]}", RUNNERS)
    container = load("workflows/_wheel-lane.yml")["jobs"]["cuda-test"]["container"]
    assert container["options"] == "--gpus=all --env=NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"
    jobs = load("workflows/wheels.yml")["jobs"]
    assert jobs["cu130-x86_64"]["with"]["device-image"] != jobs["cu130-x86_64"]["with"]["image"]
    assert "device-runner" not in jobs["cu130-aarch64"]["with"]


@pytest.mark.parametrize(("rest", "emulate"), [("", "linux/s390x"), ("runners: {s390x: z}", None)])
def test_s390x_is_built_and_tested_in_containers(generate, rest, emulate):
    generate("{accelerator: cpu, arch: s390x}", rest)
    given = load("workflows/wheels.yml")["jobs"]["cpu-s390x"]["with"]
    assert given.get("emulate") == emulate
    assert "manylinux_2_28_s390x" in given["image"] == given["preflight-image"]
    assert ("setup-qemu" in Path(".github/actions/manywheel/action.yml").read_text()) is bool(emulate)


@pytest.mark.parametrize("text", ["./a b", './it\'s "$(touch owned)" `id` ${{ secrets.X }} #*', "./é\\n"])
def test_config_text_arrives_as_typed(generate, text):
    generate(rest=yaml.safe_dump({"install_from": text}))
    (install,) = (call for call in set_up()[0] if "install" in call)
    assert install[-2:] == ["--", text]
    assert not Path("owned").exists()


def test_the_users_index_proxy_and_certificate_reach_the_container(generate):
    generate()
    Path("ca.pem").write_text("ours")
    settings = {
        "PIP_INDEX_URL": "https://mirror.example",
        "https_proxy": "proxy.example",
        "PIP_CERT": "ca.pem",
    }
    *names, certificate = options_of(set_up(**settings)[0][0])
    assert sorted(names) == ["--env=PIP_INDEX_URL", "--env=https_proxy"]
    assert Path(certificate.removeprefix("--env=PIP_CERT=")).read_text() == "ours"


def test_without_a_source_for_manywheel_nothing_is_installed(generate):
    generate(rest="")
    calls, said = set_up(expect=1, INSTALL_FROM="")
    assert (calls, said.startswith("::error::Set install_from")) == ([], True)


def test_another_version_of_manywheel_than_the_generating_one_is_refused(generate):
    generate(rest="install_from: git+https://git.example/manywheel@v{version}")
    calls, said = set_up(expect=1, found="99")
    assert calls[-2][-1] == f"git+https://git.example/manywheel@v{__version__}"
    assert "gives manywheel 99" in said


def test_the_script_passes_shellcheck(generate):
    """actionlint does not look inside actions."""
    generate("[xpu]", "runners: {xpu: c}")
    Path("script").write_text(load("actions/manywheel/action.yml")["runs"]["steps"][-1]["run"])
    run(tool("shellcheck"), "--shell=bash", "--exclude=SC2153", "script")
