import pytest

from tests.support.github_actions import commit_of
from tests.support.github_api import TOKEN, secondary_limit
from tests.support.in_process import call, call_json, codes
from tests.support.mock_server import Reply

JOB = "cu130-x86_64 / build 3.12"


def add_history(actions, history):
    """Add runs, oldest first. `-` is a run that passed without the job, and `x` failed without it."""
    for word in history.split():
        actions.add_run({"other": "F" if word == "x" else "P"} | ({} if word in "-x" else {JOB: word}))


def row(document, name=JOB):
    return next(job for job in document["jobs"] if job["name"] == name)


@pytest.mark.parametrize(
    ("history", "length", "start"),
    [
        ("F F P", 0, None),
        ("F P F F F", 3, 3),
        ("F F F", 3, None),
        ("S F F", 2, None),
        ("P T F", 2, 2),
        ("P O O", 2, 2),
        ("P F C S F R", 2, 2),
        ("P C", 0, None),
        ("P F FP", 0, None),
        ("P FR", 1, 2),
        ("P FC", 1, 2),
        ("P PF", 1, 2),
        ("P FP F", 1, 3),
        ("P F x F", 2, 2),
        ("- F F", 2, 2),
        ("x F F", 2, None),
        ("F - F", 2, None),
    ],
)
def test_streaks(actions, history, length, start):
    add_history(actions, history)
    job = row(call_json("status", expect=1 if length else 0))
    assert (job["streak"], job["state"]) == (length, "failing" if length else "passing")
    expected = (
        (commit_of(start), actions.runs[start - 1]["created_at"], "A change") if start else ("", "", "")
    )
    assert (job["commit"], job["date"], job["title"]) == expected


def test_a_start_before_the_window_is_blank(actions):
    add_history(actions, "P F F F F")
    actions.add_pull(1, "Not the culprit", merged_as=commit_of(3))
    job = row(call_json("status", "--runs", 3, expect=1))
    assert [job[key] for key in ("streak", "commit", "date", "pull_request", "title")] == [3, "", "", "", ""]
    assert row(call_json("status", "--runs", 5, expect=1))["last_pass"] == commit_of(1)


def test_a_removed_job_stops_failing_but_not_one_that_a_run_has_yet_to_start(actions):
    add_history(actions, "P F")
    actions.add_run({"other": "R"})
    actions.add_run({"other": "C"})
    assert row(call_json("status", expect=1))["streak"] == 1
    add_history(actions, "-")
    assert [job["name"] for job in call_json("status")["jobs"]] == ["other"]


@pytest.mark.parametrize("group", ["cu130-x86_64", "cu130-x86_64 / build ${{ matrix.python }}"])
def test_a_job_that_was_skipped_with_its_group_is_neither_gone_nor_new(actions, group):
    for jobs in ({group: "S"}, {JOB: "F"}, {group: "S"}):
        actions.add_run(jobs)
    (job,) = call_json("status", expect=1)["jobs"]
    assert (job["name"], job["streak"], job["commit"]) == (JOB, 1, "")


def test_the_jobs_that_continue_a_build_count_as_that_build(actions):
    skipped = {"cu130-x86_64 / build-3 ${{ matrix.python }}": "S"}
    actions.add_run({JOB: "P", JOB.replace("build", "build-2"): "F", **skipped})
    assert [(job["name"], job["streak"]) for job in call_json("status", expect=1)["jobs"]] == [(JOB, 1)]
    actions.add_run({JOB: "P", **skipped})
    assert row(call_json("status"))["streak"] == 0


def test_a_workflow_that_cannot_start_is_failing(actions):
    add_history(actions, "P")
    actions.add_run({}, conclusion="startup_failure")
    actions.add_run({}, conclusion="failure")
    first = call_json("status", expect=1)["jobs"][0]
    assert (first["name"], first["streak"], first["commit"]) == (
        "(the workflow did not start)",
        2,
        commit_of(2),
    )


def test_which_runs_are_read(actions):
    actions.add_run({JOB: "P"})
    actions.add_run({JOB: "F"}, event="push", branch="nightly")
    actions.add_run({JOB: "F"}, branch="nightly")
    actions.add_run({JOB: "P"}, event="pull_request", branch="nightly")
    actions.add_run({JOB: "P"}, event="push")
    nightly = call_json("status", expect=1)
    assert (nightly["runs"], row(nightly)["streak"]) == (3, 2)
    assert call_json("status", "--branch", "main")["runs"] == 2
    assert call_json("status", "--branch", "nightly", "--event", "push", expect=1)["runs"] == 1
    assert "no-runs" in codes(call_json("status", "--branch", "none", expect=1))


def test_the_pull_request_is_the_one_that_merged_the_commit(actions):
    add_history(actions, "P F")
    actions.add_pull(1, "Still open", commits=[commit_of(2)])
    actions.add_pull(2, "Merged main", commits=[commit_of(2)], merged_as=commit_of(9))
    culprit = actions.add_pull(3, "Use CUDA graphs", merged_as=commit_of(2))
    job = row(call_json("status", expect=1))
    assert (job["pull_request"], job["title"]) == (culprit["html_url"], "Use CUDA graphs")


@pytest.mark.parametrize(("number", "title"), [(7, "By a bot"), (8, "Landed (#8)")])
def test_a_merge_bots_commit_is_traced_by_its_subject(actions, number, title):
    add_history(actions, "P")
    actions.add_run({JOB: "F"}, message=f"Landed (#{number})\n\nSee (#1)")
    actions.add_pull(7, "By a bot")
    assert row(call_json("status", expect=1))["title"] == title


def test_missing_permissions_cost_only_their_own_details(actions):
    add_history(actions, "P F O O")
    actions.fail("GET", ".*/(pulls|annotations)", Reply(403, {"message": "Not accessible"}), times=9)
    document = call_json("status", expect=1)
    assert (row(document)["streak"], row(document)["commit"]) == (1, commit_of(2))
    assert sorted(codes(document)) == ["no-index", "pull-request-unknown", "timeouts-unknown"]


def test_many_pages_of_jobs_and_a_rate_limit_among_them(actions):
    actions.add_run({f"job {number}": "P" for number in range(9)} | {JOB: "F"})
    actions.fail("GET", ".*/jobs", secondary_limit(0), skip=2)
    done = call("status", expect=1)
    assert "1 of 10 jobs failing" in done.stdout
    assert "trying again" in done.stderr


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(401, {"message": f"Bad credentials {TOKEN}"}), "has expired"),
        (Reply(200, b"<html>"), "not JSON"),
        (Reply(200, {"workflow_runs": [{"id": 1}]}), "does not match its API docs"),
    ],
)
def test_bad_answers_are_clean_errors(actions, reply, cause):
    actions.fail("GET", ".*/runs", reply)
    said = call("status", expect=1).stderr
    assert cause in said
    assert TOKEN not in said
