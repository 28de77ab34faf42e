import csv
import json

import pytest

from manywheel.release.status.job import as_cell
from tests.support.github_actions import commit_of
from tests.support.in_process import call, call_json, codes
from tests.support.tools import manywheel, run, tool

FORMULA = '=HYPERLINK("x", "y"),\n\x1b[2J'


@pytest.fixture
def failing(actions):
    actions.add_run({"3.10": "P", "old": "F", "promote": "S"})
    actions.add_run({"3.10": "F", "old": "F", "promote": "S"})
    return actions.add_pull(5, FORMULA, merged_as=commit_of(2))


def test_text(actions, failing):
    lines = [line.split() for line in manywheel("status", expect=1).stdout.splitlines()]
    assert " ".join(lines[0]) == "acme/saxpy wheels.yml, last 2 runs: 2 of 3 jobs failing"
    assert lines[2] == ["old", "2+"]
    assert lines[3][:5] == [
        "3.10",
        "1",
        commit_of(2)[:10],
        actions.runs[1]["created_at"][:10],
        failing["html_url"],
    ]
    assert lines[5] == ["old", actions.jobs[4]["html_url"]]
    assert lines[-1] == ["promote", "skipped"]


def test_csv(failing):
    old, new, _ = csv.DictReader(call("status", "--format", "csv", expect=1).stdout.splitlines())
    assert (old["streak"], old["commit"], old["date"], old["title"]) == ("2", "", "", "")
    assert (new["name"], new["commit"]) == ("'3.10", commit_of(2))
    assert new["title"] == '\'=HYPERLINK("x", "y"), \\x1b[2J'


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        "+a",
        "-a",
        "@a",
        "\uff1d1",
        "'a",
        "1e10",
        "3.10",
        "2.1.0",
        "007",
        "1" * 40,
        "1/2",
        "5%",
        "TRUE",
        "May 4",
    ],
)
def test_cells_that_a_spreadsheet_would_convert_are_marked(text):
    assert as_cell(text) == as_cell(f"\t {text}") == f"'{text}"


@pytest.mark.parametrize(
    "value", ["", "build 3.10", "2.15.0.dev20260101", "12dec3f", "2026-01-01T00:00:00Z", "May", 3]
)
def test_other_cells_are_left_alone(value):
    assert as_cell(value) == value


def test_format_json_is_the_json_flag_also_on_failure(failing):
    assert json.loads(call("status", "--format", "json", expect=1).stdout) == call_json("status", expect=1)
    failure = call("status", "--format", "json", "--workflow", "none.yml", expect=1)
    assert codes(json.loads(failure.stdout)) == ["http-failed"]


@pytest.mark.parametrize(
    "words",
    [
        "--runs 0",
        "--stale-after nan",
        "--stale-after -1",
        "--event pull_request",
        "--repo saxpy",
        "--repo acme/..",
        "--index folder",
        "--format csv",
    ],
)
def test_bad_calls(actions, words):
    assert codes(call_json("status", *words.split(), expect=2)) == ["usage"]
    assert not actions.requests


@pytest.mark.parametrize(
    ("url", "expect"),
    [
        ("git@github.com:acme/saxpy.git", 1),
        ("ssh://git@ssh.github.com:443/acme/saxpy", 1),
        ("https://me:secret@github.com/acme/saxpy.git/", 1),
        ("https://me:secret@github.com/acme", 2),
        ("../acme/saxpy", 2),
    ],
)
def test_the_repository_comes_from_the_remote(failing, monkeypatch, url, expect):
    monkeypatch.delenv("GITHUB_REPOSITORY")
    run(tool("git"), "init", "-q")
    run("git", "remote", "add", "origin", url)
    done = call("status", expect=expect)
    assert done.stdout.startswith("acme/saxpy wheels.yml") == (expect == 1)
    assert "secret" not in done.stderr
