"""A cut that dies at any step leaves a sound repository, and a rerun finishes it."""

import os
import shutil
import signal

import pytest

from manywheel.release.git import Git
from tests.support.in_process import call, call_json, codes
from tests.support.repository import CUT, Repository
from tests.support.tools import manywheel, tool

COMMAND = ("release", "cut", "2.14", "--push")


def assert_a_rerun_finishes(repo, origin):
    assert list(origin.branches()) in ([], CUT)
    call(*COMMAND)
    assert list(origin.branches()) == CUT
    assert repo.branches() == origin.branches()
    assert origin.show("version.txt") == b"2.14.0\n"
    assert not repo.git("status", "--porcelain")
    assert not [*repo.path.glob(".git/**/*.lock"), *repo.path.glob(".git/manywheel*")]
    repo.git("fsck", "--strict")


def test_death_after_each_call_of_git(repo, origin, monkeypatch, tmp_path):
    """A copy of the repository, taken after each git call that changed it, stands for a cut killed there."""
    repo.git("remote", "set-url", "origin", "../origin.git")
    states, attempt = [(repo.snapshot(), origin.snapshot())], Git.attempt

    def attempt_and_copy(*arguments, **options):
        done = attempt(*arguments, **options)
        if (state := (repo.snapshot(), origin.snapshot())) != states[-1]:
            for original in (repo, origin):
                shutil.copytree(original.path, tmp_path / str(len(states)) / original.path.name)
            states.append(state)
        return done

    with monkeypatch.context() as patch:
        patch.setattr(Git, "attempt", attempt_and_copy)
        call(*COMMAND)
    assert len(states) > 8  # blobs, a tree and a commit for two branches; the refs; the push
    for number in range(1, len(states)):
        dead, remote = (Repository(tmp_path / str(number) / one.path.name) for one in (repo, origin))
        assert list(dead.branches()) in ([], CUT)
        monkeypatch.chdir(dead.path)
        assert_a_rerun_finishes(dead, remote)


def wrapped_git(tmp_path, verb, script):
    """Return a PATH on which git runs `script` in place of one subcommand."""
    wrapper = tmp_path / "bin/git"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/bash\ngit={tool("git")}\ncase " $* " in *" {verb} "*)\n{script}\n;; esac\nexec $git "$@"\n'
    )
    wrapper.chmod(0o755)
    return {"PATH": f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}", "TMPDIR": tmp_path}


# The real git takes all its locks, as just before it commits, and is killed holding them.
DIES_WITH_LOCKS = """
coproc { exec $git "$@"; }
sed s/^commit$/prepare/ >&${COPROC[1]}
while read -r line <&${COPROC[0]} && [ "$line" != "prepare: ok" ]; do :; done
victim=$COPROC_PID; kill -9 $victim; wait $victim
"""
# git commits a transaction by renaming one lock after another.
RENAME_ONE = "mv .git/refs/heads/orig/release/2.14{.lock,}\n"


@pytest.mark.parametrize(
    ("verb", "script", "locks"),
    [
        ("update-ref", 'head -n 3 | $git "$@"; kill -9 $PPID $$', 0),
        ("update-ref", DIES_WITH_LOCKS + "kill -9 $PPID $$", 3),
        ("update-ref", DIES_WITH_LOCKS + RENAME_ONE + "kill -9 $PPID $$", 2),
        ("push", "kill -9 $PPID $$", 0),
    ],
    ids=["input cut short", "holding locks", "half committed", "pushing"],
)
def test_kill_9(repo, origin, tmp_path, verb, script, locks):
    manywheel(*COMMAND, env=wrapped_git(tmp_path, verb, script), expect=-signal.SIGKILL)
    assert len(list(repo.path.glob(".git/refs/**/*.lock"))) == locks
    assert ("release/2.14" in repo.branches()) == (verb == "push")
    assert_a_rerun_finishes(repo, origin)


def test_the_transaction_outlives_its_process_group_and_a_rerun_waits_for_it(repo, origin, tmp_path):
    script = 'input=$(cat); kill -9 -- -$PPID; sleep 0.3; exec $git "$@" <<<"$input" >/dev/null'
    path = wrapped_git(tmp_path, "update-ref", script)
    manywheel(*COMMAND, env=path, expect=-signal.SIGKILL, start_new_session=True)
    assert call_json(*COMMAND)["already_done"]


def test_when_git_alone_is_killed_its_locks_go(repo, origin, tmp_path):
    path = wrapped_git(tmp_path, "update-ref", DIES_WITH_LOCKS + "kill -9 $$")
    assert "killed by signal 9" in manywheel(*COMMAND, env=path, expect=1).stderr
    assert_a_rerun_finishes(repo, origin)


@pytest.mark.parametrize(("verb", "made"), [("write-tree", []), ("update-ref", CUT)])
def test_an_interrupt_stops_any_git_but_the_transactions(repo, origin, tmp_path, verb, made):
    script = 'input=$(cat); kill -TERM $PPID; sleep 0.5; exec $git "$@" <<<"$input"'
    manywheel(*COMMAND, env=wrapped_git(tmp_path, verb, script), expect=130)
    assert list(repo.branches()) == made
    assert_a_rerun_finishes(repo, origin)


def test_another_programs_lock_is_respected_and_no_ref_is_made(repo, origin):
    repo.write({".git/refs/heads/release/2.14.lock": ""})
    for _ in range(2):
        assert codes(call_json(*COMMAND, expect=1)) == ["git-failed"]
    assert (repo.path / ".git/refs/heads/release/2.14.lock").exists()
    assert not repo.branches()


def test_a_half_made_cut_can_be_finished_after_main_has_moved(repo, origin):
    call(*COMMAND[:-1])
    repo.git("branch", "-D", "release/2.14")
    repo.commit()
    assert "--base orig/release/2.14" in call(*COMMAND, expect=1).stderr
    call(*COMMAND, "--base", "orig/release/2.14")
    assert list(origin.branches()) == CUT
