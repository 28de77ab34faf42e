"""Which files are written, and what `--check` says of them."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from manywheel.catalog import lanes
from manywheel.errors import InputError
from tests.support.tools import REPOSITORY, manywheel, manywheel_json, run, tool

FOLDER = Path(".github/workflows")
CONFIG = Path("ci/manywheel.yml")
GOLDEN = Path(__file__).with_name("golden")


def snapshot():
    return {path.name: path.read_bytes() for path in FOLDER.iterdir()}


def lint():
    # actionlint holds calls to their reusable workflows only inside a repository.
    Path(".git").mkdir()
    run(tool("actionlint"), "-shellcheck", tool("shellcheck"))


def override(name, content):
    Path("workflows_src").mkdir(exist_ok=True)
    Path("workflows_src", name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_our_own_workflows_are_current_and_pass_actionlint():
    manywheel("workflows", "--check", cwd=REPOSITORY)
    shutil.copytree(REPOSITORY / FOLDER, FOLDER)
    lint()


def test_our_own_workflows_are_pinned_and_bounded():
    pins = {f"{name}@{action.commit}" for name, action in lanes.load().actions.items()}
    for path in (REPOSITORY / FOLDER).iterdir():
        document = yaml.safe_load(path.read_text(encoding="utf-8"))
        assert document["permissions"] == {"contents": "read"}
        for job in document["jobs"].values():
            assert "uses" in job or 0 < job["timeout-minutes"] <= 360
            assert "latest" not in str(job)
            for step in job.get("steps", ()):
                assert step["uses"] in pins if "uses" in step else "${{" not in step["run"]


def test_golden_files():
    """UPDATE_GOLDEN=1 rewrites them."""
    CONFIG.parent.mkdir()
    shutil.copy(GOLDEN / "manywheel.yml", CONFIG)
    manywheel("workflows")
    actual = {"matrix.txt": manywheel("matrix").stdout, "wheels.yml": (FOLDER / "wheels.yml").read_text()}
    for name, text in actual.items():
        if os.environ.get("UPDATE_GOLDEN"):
            (GOLDEN / name).write_text(text)
        assert text == (GOLDEN / name).read_text()
    lint()


@pytest.mark.parametrize(
    "rest", ["", "source: \"it's ${{ secrets.X }} $(id) #\"\ninstall_from: './${{ a }}\"'"]
)
def test_unusual_configs_pass_actionlint(generate, rest):
    generate("[cpu, tpu]", rest)
    lint()


def test_more_pythons_add_no_lines(generate):
    few, many = (generate("[cpu, cu130, tpu]", python=p) for p in ("3.12", "[3.11, 3.12, 3.13, 3.14, 3.14t]"))
    assert [c.new.count("\n") for c in few.changes] == [c.new.count("\n") for c in many.changes]


def test_check_finds_stale_and_leftover_files_and_writing_cures_them(generate):
    generate("[cpu, tpu]")
    (FOLDER / "mine.yml").write_bytes(b"name: caf\xe9\n")
    manywheel("workflows", "--check")
    CONFIG.write_text(CONFIG.read_text().replace("[cpu, tpu]", "[cpu, xpu]"))
    before = snapshot()

    done = manywheel("workflows", "--check", expect=1)
    assert "--- a/.github/workflows/wheels.yml\n" in done.stdout
    assert "\n+  xpu-x86_64:\n" in done.stdout
    assert "_tpu-test.yml: was generated, but" in done.stderr
    document = manywheel_json("workflows", "--check", expect=1)
    assert [file["state"] for file in document["files"]] == ["leftover", "current", "stale"]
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
    generate()
    (FOLDER / "wheels.yml").write_text("name: mine\n")
    (FOLDER / "_wheel-lane.yml").unlink()
    assert "wheels.yml: manywheel did not write" in manywheel("workflows", expect=1).stderr
    assert snapshot() == {"wheels.yml": b"name: mine\n"}


def test_jobs_read_the_config_that_generated_them(generate):
    generate()
    moved = CONFIG.rename("other.yml").resolve()
    manywheel("workflows", "--config", moved)
    assert yaml.safe_load(snapshot()["_wheel-lane.yml"])["env"]["CONFIG"] == "other.yml"
    Path("elsewhere").mkdir()
    assert "outside the repository" in manywheel("workflows", "--config", moved, cwd="elsewhere").stderr


def test_surprises_are_reported(generate):
    plan = generate("[cpu, tpu]", "repair: {plat: auto}")
    assert [f.code for f in plan.findings] == [
        "config-no-install-source",
        "config-overridden",
        "config-no-runner",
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
        ("wheels.yml.j2", "a: <{ action('me/mine') }>", ":1: the catalog has no pin"),
        ("wheels.yml.j2", "<% include 'gone.j2' %>", ":1: there is no template gone.j2"),
        ("wheels.yml.j2", "a: [", ": its output is not valid YAML"),
        ("wheels.yml.j2", "words", ": its output is not a YAML mapping"),
        ("steps.j2", "\n\n<% if %>", ":3: Expected an expression"),
        ("steps.j2", b"\xff", ": not UTF-8"),
    ],
)
def test_a_bad_template_is_named(generate, name, content, message):
    override(name, content)
    with pytest.raises(InputError) as caught:
        generate()
    (finding,) = caught.value.findings
    assert str(finding).startswith(f"workflows_src/{name}{message}")
    assert not FOLDER.exists()
