"""Running twice, from other clones, against other people's branches, and pushing."""

import pytest

from tests.support.in_process import call, call_json, codes
from tests.support.repository import CUT

COMMAND = ("release", "cut", "2.14")


def test_a_second_run_changes_nothing_and_a_later_push_sends_the_cut_alone(repo, origin):
    call(*COMMAND)
    made, before = repo.branches(), repo.snapshot()
    assert "already done" in call(*COMMAND).stdout
    assert (repo.snapshot(), origin.branches()) == (before, {})
    repo.git("config", "push.followTags", "true")
    repo.git("tag", "-am", "Candidate", "v2.14.0-rc1", "release/2.14")
    repo.git("checkout", "-q", "release/2.14")
    repo.commit({"private": "not ready"})
    call(*COMMAND, "--push")
    assert (origin.branches(), origin.git("tag")) == (made, "")


def test_a_rerun_pushes_only_what_is_missing(repo, origin):
    call(*COMMAND)
    repo.git("push", "-q", "origin", "release/2.14")
    repo.git("checkout", "-q", "bump/2.15")
    assert [branch["push"] for branch in call_json(*COMMAND, "--push")["branches"]] == [True, True, False]
    assert origin.branches() == repo.branches()


def test_it_is_still_done_once_both_branches_have_moved_on(repo, origin, tmp_path):
    call(*COMMAND, "--push")
    other = origin.clone(tmp_path / "other")
    other.git("merge", "-q", "--squash", "origin/bump/2.15")
    other.commit()
    other.git("checkout", "-q", "release/2.14")
    other.commit({"fix": "picked"})
    other.git("push", "-q", "origin", "main", "release/2.14", ":bump/2.15")
    repo.git("pull", "-q", "--ff-only", "origin", "main")
    pushed, before = origin.branches(), repo.snapshot()
    assert call_json(*COMMAND, "--push", "--dry-run")["already_done"]
    assert repo.snapshot() == before
    assert call_json(*COMMAND, "--push", "--base", "main")["already_done"]
    assert origin.branches() == pushed


@pytest.mark.parametrize(
    ("options", "push"),
    [("", ""), ("--depth=1 --no-single-branch", ""), ("--single-branch --depth=1", "--push")],
)
def test_another_clone_sees_that_it_is_done(repo, origin, monkeypatch, tmp_path, options, push):
    base = call_json(*COMMAND, "--push")["base"]
    other = origin.clone(tmp_path / "other", *options.split())
    monkeypatch.chdir(other.path)
    document = call_json(*COMMAND, *push.split())
    assert (document["already_done"], document["base"], other.branches()) == (True, base, {})


def test_a_shallow_clone_that_cannot_tell_says_so(repo, monkeypatch, tmp_path):
    call(*COMMAND)
    repo.git("checkout", "-q", "release/2.14")
    repo.commit()
    monkeypatch.chdir(repo.clone(tmp_path / "other", "--depth=1").path)
    assert "--unshallow" in call(*COMMAND, expect=1).stderr


@pytest.mark.parametrize("names", [CUT, ["release", "orig/release", "bump/2.15/x"]])
@pytest.mark.parametrize("where", ["here", "remote"])
def test_branches_that_are_not_this_cut_are_all_reported(repo, origin, names, where):
    for name in names:
        (repo if where == "here" else origin).git("branch", name, "main")
    repo.commit()
    before = repo.branches(), origin.branches()
    document = call_json(*COMMAND, "--push", expect=1)
    assert codes(document) == ["cut-conflict"] * 3
    said = {word.removeprefix("origin/") for f in document["findings"] for word in f["cause"].split()}
    assert said.issuperset(names)
    assert (repo.branches(), origin.branches()) == before


def test_of_two_peoples_cuts_the_first_pushed_stands(repo, origin, monkeypatch, tmp_path):
    other = origin.clone(tmp_path / "other")
    other.git("config", "user.name", "Other")
    call(*COMMAND, "--push")
    monkeypatch.chdir(other.path)
    call(*COMMAND)
    assert "two different cuts" in call(*COMMAND, "--push", expect=1).stderr
    assert origin.branches() == repo.branches()


def test_a_base_that_the_cut_did_not_come_from_is_an_error(repo):
    repo.commit()
    call(*COMMAND)
    assert codes(call_json(*COMMAND, "--base", "main^", expect=1)) == ["cut-conflict"]


def test_if_the_remote_refuses_one_branch_it_gets_none(repo, origin):
    origin.write({"hooks/update": '#!/bin/sh\necho protected\ntest "$1" != refs/heads/release/2.14\n'})
    (origin.path / "hooks/update").chmod(0o755)
    assert "protected" in call(*COMMAND, "--push", expect=1).stderr
    assert (list(repo.branches()), origin.branches()) == (CUT, {})
    origin.write({"hooks/update": None})
    call(*COMMAND, "--push")
    assert origin.branches() == repo.branches()


def test_an_unreachable_remote_stops_the_cut_before_it_starts(repo, tmp_path):
    repo.git("remote", "add", "origin", tmp_path / "none.git")
    assert codes(call_json(*COMMAND, "--push", expect=1)) == ["git-failed"]
    assert not repo.branches()


def test_what_is_missing_is_judged_where_the_push_goes(repo, origin, tmp_path):
    target = origin.clone(tmp_path / "target.git", "--bare")
    call(*COMMAND, "--push")
    repo.git("remote", "set-url", "--push", "origin", target.path)
    call(*COMMAND, "--push")
    assert target.branches() == repo.branches()


def test_the_next_series_is_cut_from_the_bump(repo):
    call(*COMMAND)
    repo.git("merge", "-q", "bump/2.15")
    assert not call_json("release", "cut", "2.15")["already_done"]
    assert repo.show("version.txt", "bump/2.16") == b"2.16.0a0\n"
