"""Which files are written, and what `--check` reports about them."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from manywheel.catalog import lanes
from manywheel.errors import InputError
from tests.support.act import git
from tests.support.tools import REPOSITORY, manywheel, manywheel_json, run, tool

FOLDER = Path(".github/workflows")
CONFIG = Path("ci/manywheel.yml")
CHECKOUT = lanes.load().actions["actions/checkout"]
EXAMPLES = [".", "examples/pytorch", "examples/torch-extension"]
EVERYTHING = """\
abi3: true
secrets: hf_token
nightly: 07:30
runners: {cuda: a, rocm: b, xpu: c, tpu: d, publish: [e, "it's ${{ x }}"]}
hooks: {before_test: "echo ${{ secrets.X }}"}
caches: {build: {SCCACHE_DIR: .cache/sccache}, test: ["${{ a }} b", c]}
"""


def snapshot():
    return {path.name: path.read_bytes() for path in FOLDER.iterdir()}


def lint(*zizmor_flags):
    # actionlint checks calls to reusable workflows only inside a repository.
    Path(".git").mkdir()
    run(tool("actionlint"), "-shellcheck", tool("shellcheck"))
    run(tool("zizmor"), "--offline", "--strict-collection", *zizmor_flags, ".")


def override(name, content):
    Path("workflows_src").mkdir(exist_ok=True)
    Path("workflows_src", name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_gives_its_committed_files_and_they_lint(example):
    """The examples' committed workflows are the golden files. UPDATE_GOLDEN=1 rewrites them."""
    manywheel(
        "workflows", *([] if os.environ.get("UPDATE_GOLDEN") else ["--check"]), cwd=REPOSITORY / example
    )
    shutil.copytree(REPOSITORY / example / ".github", ".github")
    lint()


def test_pytorchs_matrix_fits_in_700_lines():
    example = REPOSITORY / "examples/pytorch"
    assert len(manywheel_json("matrix", cwd=example)["include"]) == 94
    assert sum(path.read_text().count("\n") for path in example.glob(".github/**/*.yml")) <= 700


@pytest.mark.parametrize("example", EXAMPLES)
def test_workflows_are_pinned_and_bounded_and_pull_requests_cannot_publish(example):
    pins = {f"{name}@{action.commit}" for name, action in lanes.load().actions.items()}
    for path in (REPOSITORY / example / FOLDER).iterdir():
        document = yaml.safe_load(path.read_text(encoding="utf-8"))
        assert document["permissions"] == {"contents": "read"}
        for name, job in document["jobs"].items():
            assert "uses" in job or job["timeout-minutes"]
            assert "latest" not in str(job)
            assert name != "publish" or "github.event_name != 'pull_request'" in job["if"]
            for step in job.get("steps", ()):
                assert "${{" not in step.get("run", "")
                assert (
                    step.get("uses", "./").startswith("./")
                    or re.sub("/(restore|save)@", "@", step["uses"]) in pins
                )


@pytest.mark.parametrize(
    "rest",
    [
        "publish: {pypi: cpu}",
        "source: \"it's ${{ secrets.X }} $(id) #\"\ninstall_from: './${{ a }}\"'",
        EVERYTHING + "publish: {to: 's3://b', url: 'https://b.example'}",
        EVERYTHING + "publish: {to: 'github://o/r', pages: '${{ x }}', pypi: cpu}",
        EVERYTHING
        + "publish: {to: 's3://b', url: 'https://b.example', attach: true}\n"
        + "workflows: {job_containers: true}",
        "runners: {x86_64: a, general: b}\nsdist: true\n"
        "workflows: {job_containers: true, branches: [1.0, 'on']}\n"
        "publish: {pypi: {sdist: demo, cu130: demo-cu130}, "
        "pypi_url: 'https://p.example', pypi_index: 'https://p.example'}",
    ],
)
def test_unusual_configs_lint(generate, rest):
    generate("[cpu, cu130, rocm7.14, xpu, tpu]", rest)
    lint("--min-severity=medium")  # some releases take the escape of `${{` for obfuscation


def test_more_pythons_add_no_lines(generate):
    few, many = (generate("[cpu, cu130, tpu]", python=p) for p in ("3.12", "[3.11, 3.12, 3.13, 3.14t]"))
    assert [c.new.count("\n") for c in few.changes] == [c.new.count("\n") for c in many.changes]


def test_check_finds_stale_and_leftover_files_and_writing_cures_them(generate):
    generate("[cpu, tpu]")
    (FOLDER / "mine.yml").write_bytes(b"name: caf\xe9\n")
    manywheel("workflows", "--check")
    CONFIG.write_text(CONFIG.read_text().replace("[cpu, tpu]", "[cpu, xpu]"))
    before = snapshot()

    done = manywheel("workflows", "--check", expect=1)
    assert "--- a/.github/workflows/wheels.yml\n" in done.stdout
    assert "\n+  xpu-x86_64: " in done.stdout
    assert "_tpu-test.yml: was generated, but" in done.stderr
    document = manywheel_json("workflows", "--check", expect=1)
    assert [file["state"] for file in document["files"]] == ["current", "leftover", "stale", "stale"]
    assert re.search(r"would remove +\S+_tpu-test.yml", manywheel("workflows", "--dry-run").stdout)
    assert snapshot() == before

    manywheel("workflows")
    manywheel("workflows", "--check")
    assert snapshot().keys() == {"mine.yml", "wheels.yml", "_wheel-lane.yml"}
    assert snapshot()["mine.yml"] == before["mine.yml"]


def test_check_finds_missing_files_and_creates_nothing(generate):
    generate()
    shutil.rmtree(".github")
    assert "has not been generated" in manywheel("workflows", "--check", expect=1).stderr
    assert not Path(".github").exists()


def test_crlf_from_a_windows_checkout_is_not_drift(generate):
    generate()
    for name, content in snapshot().items():
        (FOLDER / name).write_bytes(content.replace(b"\n", b"\r\n"))
    manywheel("workflows", "--check")


def test_a_hand_written_file_is_never_replaced(generate):
    generate(rest="workflows: {file: wheels.yml}")
    (FOLDER / "wheels.yml").write_text("name: mine\n")
    (FOLDER / "_wheel-lane.yml").unlink()
    assert "wheels.yml: was not written by manywheel" in manywheel("workflows", expect=1).stderr
    assert snapshot() == {"wheels.yml": b"name: mine\n"}


def test_jobs_read_the_config_that_generated_them(generate):
    generate()
    moved = CONFIG.rename("other.yml").resolve()
    manywheel("workflows", "--config", moved)
    assert 'CONFIG: "other.yml"' in Path(".github/actions/manywheel/action.yml").read_text()
    Path("elsewhere").mkdir()
    assert "outside the repository" in manywheel("workflows", "--config", moved, cwd="elsewhere").stderr


def test_surprises_are_reported(generate):
    override("hook.j2", "")
    plan = generate("[cpu, tpu]", f"repair: {{build_tag: 3}}\nactions: {{a/b: {'0' * 40} v1}}")
    assert [f.code for f in plan.findings] == [
        "config-no-install-source",
        "config-overridden",
        "config-no-runner",
        "config-unused",
        "template-unused",
    ]


def test_templates_are_overridden_file_by_file_in_any_locale(generate):
    generate()
    before = snapshot()
    override("wheels.yml.j2", "\ufeffname: café <{ config.project }> ${{ github.ref }}\r\n")
    manywheel("workflows", env={"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0})
    assert snapshot()["wheels.yml"].endswith("\nname: café demo ${{ github.ref }}\n".encode())
    assert snapshot()["_wheel-lane.yml"] == before["_wheel-lane.yml"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wheels.yml.j2", "a: 1\nb: <{ nope }>", ":2: 'nope' is undefined"),
        ("wheels.yml.j2", "a: <{ nope | quote }>", ":1: 'nope' is undefined"),
        ("wheels.yml.j2", "a: <{ action('me/mine') }>", ":1: no commit is known for the action me/mine"),
        ("wheels.yml.j2", "<% include 'gone.j2' %>", ":1: there is no template gone.j2"),
        ("wheels.yml.j2", "a: [", ": its output is not valid YAML"),
        ("wheels.yml.j2", "words", ": its output is not a YAML mapping"),
        ("steps.j2", "\n\n<% if %>", ":3: Expected an expression"),
        ("hooks.j2", "<% macro after_test() %><% endmacro %>", ": the macro after_test is not a hook"),
        ("steps.j2", b"\xff", ": is not UTF-8"),
    ],
)
def test_a_bad_template_is_named(generate, name, content, message):
    override(name, content)
    with pytest.raises(InputError) as caught:
        generate()
    (finding,) = caught.value.findings
    assert str(finding).startswith(f"workflows_src/{name}{message}")
    assert not FOLDER.exists()


def test_a_change_to_the_pythons_or_the_gpus_is_drift(generate):
    generate("cu130")
    for old, new in (("3.14t", "3.13"), ("cu130", "{accelerator: cu130, cuda_arch: 9.0}")):
        CONFIG.write_text(CONFIG.read_text().replace(old, new))
        manywheel("workflows", "--check", expect=1)
        manywheel("workflows")


def test_own_steps_land_in_their_jobs(generate):
    step = "<% macro before_build() %>\n    - run: echo mine\n      env: {A: b}\n<% endmacro %>"
    override("hooks.j2", step)
    generate()
    steps = yaml.safe_load(snapshot()["_wheel-lane.yml"])["jobs"]["build"]["steps"]
    at = steps.index({"run": "echo mine", "env": {"A": "b"}})
    assert steps[at + 1]["run"].startswith("manywheel ci build")


def test_caches_are_read_by_all_and_written_by_nightlies(generate):
    generate(rest="caches: {build: .cache/sccache, test: {HF_HOME: models}}\nbuild: {sccache: false}")
    jobs = yaml.safe_load(snapshot()["_wheel-lane.yml"])["jobs"]
    for job, folder in (("build", ".cache/sccache"), ("preflight", "models")):
        restore, save = (step for step in jobs[job]["steps"] if "actions/cache/" in step.get("uses", ""))
        assert (restore.get("if"), save["if"]) == (None, "fromJSON(inputs.plan).nightly")
        assert restore["with"]["path"] == save["with"]["path"] == folder


def repin(name, pin):
    path = FOLDER / name
    path.write_text(re.sub(r"actions/checkout@.*", f"actions/checkout@{pin}", path.read_text()))


def test_a_bots_bump_is_not_drift_and_survives_generating(generate):
    generate()
    repin("wheels.yml", f"{'a' * 40} # v99.0.0")
    manywheel("workflows", "--check")
    generate("[cpu, tpu]")
    assert [b"a" * 40 in text for _, text in sorted(snapshot().items())] == [True, False, True]


@pytest.mark.parametrize("pin", ["v99", f"{'a' * 40} # v1.0.0", f"{'a' * 40} # {CHECKOUT.version}"])
def test_any_other_change_of_a_pin_is_drift(generate, pin):
    generate()
    repin("wheels.yml", pin)
    manywheel("workflows", "--check", expect=1)


def test_a_pin_in_the_config_rolls_a_bump_back(generate):
    generate()
    generate(rest=f"actions: {{actions/checkout: {'b' * 40} v2.0.0}}")
    assert set(re.findall(rb"actions/checkout@(\w+)", b"".join(snapshot().values()))) == {b"b" * 40}


def test_named_secrets_reach_the_build_and_its_container(generate):
    generate(rest="secrets: [HF_TOKEN]")
    passed = {"HF_TOKEN": "${{ secrets.HF_TOKEN }}"}
    assert yaml.safe_load(snapshot()["wheels.yml"])["jobs"]["cpu-x86_64"]["secrets"] == passed
    assert yaml.safe_load(snapshot()["_wheel-lane.yml"])["jobs"]["build"]["env"].items() >= passed.items()
    assert "|HF_TOKEN$)" in Path(".github/actions/manywheel/action.yml").read_text()


def test_pins_are_updated_within_their_major_version(generate, tmp_path):
    generate()
    major = int(CHECKOUT.version[1:].partition(".")[0])
    for name in lanes.load().actions:
        git("init", f"server/{name}")
    git("commit", "--allow-empty", "--message=Change", cwd="server/actions/checkout")
    for version in (f"v{major}.9.0", f"v{major}.10.0", f"v{major + 1}.0.0"):
        git("tag", "--annotate", "--message=Tag", version, cwd="server/actions/checkout")
    manywheel("workflows", "--update-actions", env={"GITHUB_SERVER_URL": tmp_path / "server"})
    commit = git("rev-parse", "HEAD", cwd="server/actions/checkout")
    assert all(f"actions/checkout@{commit} # v{major}.10.0".encode() in text for text in snapshot().values())
    manywheel("workflows", "--check")


@pytest.mark.parametrize(
    ("targets", "rest", "message"),
    [
        ("{accelerator: cpu, timeout: 420}", "", "hosted runner stops a job after 360"),
        ("{accelerator: cpu, timeout: 9999, runner: mine}", "", "after 5 days"),
        ("[cpu, xpu, cu130]", f"torch: [{', '.join(f'3.{n}' for n in range(86))}]", "258 lanes"),
        ("cpu", "publish: {to: 'github://o/r', pages: ../x}", "cannot check out"),
        ("cpu", "repair: {plat: manylinx_2_28}", "not a Linux platform tag"),
        ("cpu", "repair: {plat: musllinux_1_2}", "not a platform"),
        ("{accelerator: cpu, arch: arm64, runner: ubuntu-22.04}", "", "is an x86_64 runner"),
        ("{accelerator: cpu, arch: [arm64, s390x], runner: mine}", "", "several architectures"),
        ("cpu", "publish: {pypi: cu130}", "cu130 is not built"),
        ("cpu", "publish: {to: 'ftp://host'}", "not a supported destination"),
    ],
)
def test_what_github_would_refuse_is_refused_first(generate, targets, rest, message):
    with pytest.raises(InputError, match=message):
        generate(targets, rest)
    assert not FOLDER.exists()


def test_steps_after_the_build_wait_for_the_job_that_ends_it_and_keep_their_conditions(generate):
    steps = [
        "- run: a",
        "- {run: b}",
        "- if: ${{ failure() }} # why\n  run: c",
        "- run: d\n  if: >-\n    x\n    || y",
    ]
    override("hooks.j2", "\n".join(["<% macro after_build() %>", *steps, "<% endmacro %>"]))
    generate()
    steps = yaml.safe_load(snapshot()["_wheel-lane.yml"])["jobs"]["build-2"]["steps"]
    here = "steps.build.outputs.elsewhere == ''"
    conditions = [step["if"] for step in steps if step.get("run") in ("a", "b", "c", "d")]
    assert conditions == [here, here, f"{here} && (failure())", f"{here} && (x || y)"]
