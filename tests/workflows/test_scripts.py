"""The generated scripts, run by bash against a `docker` that only records its arguments."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.tools import run

RECORDER = f"""#!{sys.executable} -S
import json, os, sys
with open(os.environ["CALLS"], "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
print("c0ffee")
"""


def workflow(name):
    return yaml.safe_load(Path(".github/workflows", name).read_text(encoding="utf-8"))


def expand(text, context):
    """Enough of `${{ }}` for these workflows: a string literal, or a lookup that must be known."""
    return re.sub(r"\$\{\{ (?:'(.*?)'|(.*?)) \}\}", lambda found: found[1] or context[found[2]], str(text))


def recorder(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(RECORDER)
    path.chmod(0o755)


class Job:
    """One job of the reusable workflow that `caller` calls."""

    def __init__(self, caller, name, context=()):
        call = workflow("wheels.yml")["jobs"][caller]
        self.workflow = workflow(Path(call["uses"]).name)
        self.steps = {step.get("name"): step for step in self.workflow["jobs"][name]["steps"]}
        # To PyYAML, the key `on` is True.
        inputs = {
            key: spec.get("default") for key, spec in self.workflow[True]["workflow_call"]["inputs"].items()
        }
        self.context = {
            **{f"inputs.{key}": expand(value, {}) for key, value in (inputs | call["with"]).items()},
            "matrix.python": "3.14t",
            "steps.python.outputs.python-path": "",
            "steps.tools.outputs.python-path": "",
            **dict(context),
        }
        self.temp = Path("runner temp").resolve()
        self.work = self.temp / "manywheel"
        recorder(self.temp / "bin/docker")
        (self.temp / "env").write_text("")

    def run(self, name, expect=0):
        """Run one step, and return the calls that it made."""
        step = self.steps[name]
        (self.temp / "calls").write_text("")
        env = {
            "PATH": f"{self.temp / 'bin'}:{os.environ['PATH']}",
            "CALLS": str(self.temp / "calls"),
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_ENV": str(self.temp / "env"),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            **dict(line.split("=", 1) for line in (self.temp / "env").read_text().splitlines()),
            **{k: expand(v, self.context) for k, v in (self.workflow["env"] | step.get("env", {})).items()},
        }
        self.output = run("bash", "-eo", "pipefail", "-c", step["run"], env=env, expect=expect).stdout
        return [json.loads(line) for line in (self.temp / "calls").read_text().splitlines()]


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return str(path)


def test_a_cuda_lane_builds_and_repairs_in_its_image(generate):
    generate("{accelerator: cu130, cuda_arch: [8.0, 9.0+PTX], ptx: keep}")
    job = Job("cu130-x86_64", "build")
    work, here, inside = job.work, Path.cwd(), ["exec", "c0ffee"]
    assert job.run("Set up") == [
        [
            *(
                "run",
                "--detach",
                "--rm",
                "--platform",
                "linux/amd64",
                "--user",
                f"{os.getuid()}:{os.getgid()}",
            ),
            *("--env", "USER=manywheel", "--env", f"HOME={work}/home"),
            *("--volume", f"{here}:{here}", "--volume", f"{work}:{work}", "--workdir", str(here)),
            *("--entrypoint", "sleep", "docker.io/pytorch/manylinux2_28-builder:cuda13.0", "6h"),
        ],
        [*inside, "/opt/python/cp314-cp314t/bin/python", "-m", "venv", f"{work}/python"],
        [*inside, "/opt/python/cp312-cp312/bin/python", "-m", "venv", f"{work}/tools"],
        [*inside, f"{work}/tools/bin/python", "-m", "pip", "install", "--", "."],
    ]
    assert job.run("Build")[-1] == [
        *(*inside, "env", "TORCH_CUDA_ARCH_LIST=8.0;9.0+PTX", f"{work}/python/bin/python"),
        *("-m", "build", "--wheel", "--outdir", f"{work}/dist", "./."),
    ]
    wheel = touch(work / "dist/a.whl")
    assert job.run("Repair") == [
        [
            *(*inside, f"{work}/tools/bin/manywheel", "repair", wheel, "--config=ci/manywheel.yml"),
            *("-w", "wheelhouse", "--plat=manylinux_2_28_x86_64", "--local-version=cu130"),
            *("--cuda-arch=8.0;9.0+PTX", "--ptx=keep"),
        ]
    ]
    assert job.run("Stop the container") == [["rm", "--force", "c0ffee"]]


def test_preflight_runs_on_the_runner_with_the_runtimes_index(generate):
    generate("rocm7.14", "install_from: .\npreflight: {extra_index_url: 'http://127.0.0.1/a?b c'}")
    for path in (
        "host/python",
        "runner temp/manywheel/tools/bin/python",
        "runner temp/manywheel/tools/bin/manywheel",
    ):
        recorder(Path(path))
    pythons = {f"steps.{step}.outputs.python-path": "host/python" for step in ("python", "tools")}
    job = Job("rocm7_14-x86_64", "preflight", pythons)
    assert [call[:2] for call in job.run("Set up")] == [["-m", "venv"], ["-m", "venv"], ["-m", "pip"]]
    wheel = touch(Path("wheelhouse/a.whl"))
    assert job.run("Preflight") == [
        [
            *("preflight", wheel, "--config=ci/manywheel.yml", "--python", f"{job.work}/python/bin/python"),
            "--extra-index-url=http://127.0.0.1/a?b c",
            "--extra-index-url=https://repo.amd.com/rocm/whl-multi-arch/",
        ]
    ]


def test_s390x_is_tested_in_another_image_than_it_was_built_in(generate):
    generate("{accelerator: cpu, arch: s390x}")
    build, preflight = (Job("cpu-s390x", name).run("Set up")[0] for name in ("build", "preflight"))
    assert "linux/s390x" in build
    assert build[:-2] == preflight[:-2]
    assert build[-2] != preflight[-2]


def test_the_tpu_container_gets_the_device(generate):
    generate("[cpu, tpu]", "install_from: .\nrunners: {tpu: [self-hosted, tpu]}")
    job = Job("tpu-x86_64", "test")
    assert json.loads(job.context["inputs.runner"]) == ["self-hosted", "tpu"]
    assert {"--privileged", "--env=PJRT_DEVICE=TPU"} < set(job.run("Set up")[0])


def test_the_tpu_test_says_when_it_has_no_runner(generate):
    generate("[cpu, tpu]")
    job = Job("tpu-x86_64", "not-run")
    assert job.workflow["jobs"]["not-run"]["if"] == f"inputs.runner == '{job.context['inputs.runner']}'"
    job.run("Say that nothing was tested")
    assert "not run" in (job.temp / "summary").read_text()


@pytest.mark.parametrize(
    "text", ["a b", "$(touch hit) `touch hit`", "${{ secrets.TOKEN }}", "\"'; x: #", "é😀 <{ x }>"]
)
def test_config_text_arrives_as_typed(generate, text):
    quoted = json.dumps(f"./{text}", ensure_ascii=False)
    generate("[cpu, tpu]", f"source: {quoted}\ninstall_from: {quoted}\nrunners: {{x86_64: {quoted}}}")
    job = Job("cpu-x86_64", "build")
    assert job.run("Set up")[-1][-1] == job.run("Build")[-1][-1] == f"./{text}"
    assert json.loads(job.context["inputs.runner"]) == [f"./{text}"]
    assert not Path("hit").exists()


def test_without_a_source_for_manywheel_nothing_is_installed(generate):
    generate(rest="")
    job = Job("cpu-x86_64", "build", {"vars.MANYWHEEL_INSTALL_FROM": ""})
    assert job.run("Set up", expect=1) == []
    assert job.output.startswith("::error::Set install_from")


@pytest.mark.parametrize(
    ("results", "status"), [("success success", 0), ("success skipped", 1), ("failure success", 1), ("", 1)]
)
def test_a_skipped_job_makes_the_run_red(generate, results, status):
    generate("[cpu, xpu, tpu]")
    job = Job("cpu-x86_64", "upload", {"join(needs.*.result, ' ')": results})
    name = "Require every earlier job to have succeeded"
    job.run(name, expect=status)
    *others, last = workflow("wheels.yml")["jobs"].items()
    assert last[1]["needs"] == [job_id for job_id, _ in others]
    assert (last[1]["if"], last[1]["steps"]) == ("always()", [job.steps[name]])


def test_upload_needs_a_wheel_for_each_python(generate):
    generate()
    job = Job("cpu-x86_64", "upload", {"join(fromJSON(inputs.pythons), ' ')": "3.12 3.14t"})
    for wheel in ("a.whl", "b.whl"):
        job.run("Require one wheel for each Python", expect=1)
        touch(Path("wheelhouse", wheel))
    job.run("Require one wheel for each Python")
