import json
import os
import shutil

import pytest

from manywheel.release.cut.plan import Series, bumped_version, first_release
from tests.support.in_process import call, call_json, codes
from tests.support.repository import CONFIG, CUT, FILES, Repository
from tests.support.tools import REPOSITORY

COMMAND = ("release", "cut", "2.14")


def test_a_cut(repo, monkeypatch, tmp_path):
    base = repo.commit_workflows()
    assert f"Cut 2.14 from {base[:12]}" in call(*COMMAND).stdout
    assert list(repo.branches()) == CUT
    assert repo.git("rev-parse", "orig/release/2.14", "release/2.14^", "bump/2.15^").split() == [base] * 3
    assert repo.show("ci/setup.sh") == b"get tools@release/2.14\nget data@release/2.14\n"
    assert (repo.show("version.txt"), repo.show("version.txt", "bump/2.15")) == (b"2.14.0\n", b"2.15.0a0\n")
    assert repo.git("diff", "--name-only", "main", "bump/2.15") == "version.txt"
    rows = call_json("matrix")["include"]
    pins = json.loads(repo.show("ci/manywheel.pins.json"))
    assert pins["images"] == {row["lane"]: row["image"] for row in rows}
    assert pins["gpus"] == {"cu130-x86_64": rows[1]["cuda_arch"].split(";")}
    monkeypatch.chdir(repo.clone(tmp_path / "release", "-b", "release/2.14").path)
    call("workflows", "--check")
    assert call_json("matrix")["include"] == rows


def test_this_project_can_be_cut(repo):
    for folder in (".github", "workflows_src", "ci"):
        shutil.copytree(REPOSITORY / folder, repo.path / folder, dirs_exist_ok=True)
    repo.commit(
        {"examples/saxpy/pyproject.toml": (REPOSITORY / "examples/saxpy/pyproject.toml").read_bytes()}
    )
    call(*COMMAND)
    repo.git("checkout", "-q", "release/2.14")
    call("workflows", "--check")


def test_the_work_tree_head_and_index_are_untouched_and_no_hook_runs(repo, origin, tmp_path):
    repo.git("config", "core.splitIndex", "true")
    repo.write({"staged": "x", "version.txt": "9.9\n"})
    repo.git("add", "staged")
    for hook in ("pre-commit", "reference-transaction", "post-index-change", "pre-push"):
        repo.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
        (repo.path / ".git/hooks" / hook).chmod(0o755)
    before = repo.snapshot()
    call(*COMMAND, "--push")
    changed = {name for name, _ in repo.snapshot().items() ^ before.items()}
    assert {name.split("/")[1] for name in changed} == {"objects", "refs", "logs"}
    assert not (tmp_path / "ran").exists()
    assert repo.show("version.txt") == b"2.14.0\n"


def test_a_dry_run_changes_nothing_and_its_diff_is_the_real_one(repo, origin):
    repo.write({"ci/setup.sh": "@main\r\n\tno final newline @main"})
    repo.commit_workflows()
    before = repo.snapshot(), origin.snapshot()
    text = call(*COMMAND, "--dry-run", "--push").stdout
    planned = call_json(*COMMAND, "--dry-run")
    assert (repo.snapshot(), origin.snapshot()) == before
    assert all(
        line in text.split("\n") for line in ("-2.14.0a0", "+2.15.0a0", "+++ b/ci/manywheel.pins.json")
    )
    call(*COMMAND)
    for branch in planned["branches"][1:]:
        repo.git("read-tree", "main")
        repo.raw("apply", "--cached", stdin=branch["diff"].encode())
        assert repo.git("write-tree") == repo.git("rev-parse", f"{branch['name']}^{{tree}}")


def test_the_base_commits_config_counts_and_the_work_trees_gets_a_warning(repo):
    repo.write({"ci/manywheel.yml": "not: [valid"})
    assert "cut-config-differs" in codes(call_json(*COMMAND, "--base", "main"))
    assert b"@release/2.14" in repo.show("ci/setup.sh")


def test_the_config_names_the_base_and_the_remote(repo, origin):
    stable = repo.commit({"ci/manywheel.yml": CONFIG + "  base: stable\n  remote: upstream\n"})
    repo.git("remote", "rename", "origin", "upstream")
    repo.git("push", "-q", "upstream", "main:stable")
    repo.commit()
    call(*COMMAND, "--push")
    assert origin.branches()["orig/release/2.14"] == stable


def test_a_base_that_differs_from_the_remote_gets_warnings(repo, origin):
    assert not [code for code in codes(call_json(*COMMAND, "--dry-run")) if code.startswith("cut-base")]
    repo.git("commit", "-q", "--amend", "-m", "Other")
    assert {"cut-base-behind", "cut-base-unpushed"} <= set(codes(call_json(*COMMAND, "--dry-run")))


def test_from_a_subfolder_with_a_config_elsewhere(repo, monkeypatch):
    repo.commit({"ci/manywheel.yml": None, "tools/wheels.yml": CONFIG})
    monkeypatch.chdir("ci")
    assert json.loads(call("release", "--json", "cut", "2.14", "--config", "../tools/wheels.yml").stdout)
    assert b"cu130" in repo.show("tools/wheels.pins.json")


@pytest.mark.parametrize("options", ["--depth=1", "--filter=blob:none --sparse", "--bare"])
def test_other_kinds_of_clone(repo, origin, monkeypatch, tmp_path, options):
    repo.commit({"docs/page": "text"})
    repo.git("push", "-q")
    origin.git("config", "uploadpack.allowFilter", "true")
    clone = origin.clone(tmp_path / "clone", *options.split())
    monkeypatch.chdir(clone.path)
    before = clone.snapshot()
    call(*COMMAND, "--dry-run")
    assert clone.snapshot() == before
    call(*COMMAND, "--push")
    assert (origin.show("docs/page"), origin.show("version.txt")) == (b"text", b"2.14.0\n")
    origin.git("fsck", "--strict")


def test_a_linked_work_tree_of_a_sha256_repository(monkeypatch, tmp_path):
    main = Repository.create(tmp_path / "main", "--object-format=sha256")
    main.commit(FILES)
    main.git("worktree", "add", "-q", "--detach", tmp_path / "linked")
    monkeypatch.chdir(tmp_path / "linked")
    call(*COMMAND, "--dry-run")
    call(*COMMAND)
    assert list(main.branches()) == CUT


def test_without_an_identity_nothing_is_written(repo, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    repo.git("config", "user.useConfigOnly", "true")
    before = repo.snapshot()
    assert "git-identity" in codes(call_json(*COMMAND, "--dry-run"))
    assert codes(call_json(*COMMAND, expect=1)) == ["git-identity"]
    assert repo.snapshot() == before


def test_commits_are_signed_where_git_is_set_to_sign(repo, tmp_path):
    signer = tmp_path / "signer"
    signer.write_text('#!/bin/sh\ncat >/dev/null\nprintf "\\n[GNUPG:] SIG_CREATED \\n" >&2\necho stand-in\n')
    signer.chmod(0o755)
    repo.git("config", "gpg.program", signer)
    repo.git("config", "commit.gpgSign", "true")
    call(*COMMAND)
    assert "\ngpgsig stand-in" in repo.git("cat-file", "commit", "release/2.14")


def test_with_no_config_the_version_is_still_moved(repo):
    toml = '[tool.x]\r\nversion = "1.0"\r\n[project]\r\nversion = "%s"  # caf\xe9\r\n'
    repo.commit({"ci/manywheel.yml": None, "pyproject.toml": (toml % "2.14.0.dev0").encode("latin-1")})
    call(*COMMAND, "--next", "3.0")
    assert repo.git("diff", "--name-only", "main", "release/2.14") == "pyproject.toml"
    assert repo.show("pyproject.toml") == (toml % "2.14.0").encode("latin-1")
    assert repo.show("pyproject.toml", "bump/3.0") == (toml % "3.0.0.dev0").encode("latin-1")


def test_a_version_from_tags_needs_no_bump(repo):
    repo.commit({"version.txt": None})
    assert "cut-no-version" in codes(call_json(*COMMAND))
    assert list(repo.branches()) == CUT[1:]
    assert call_json(*COMMAND)["already_done"]


def test_links_to_the_config_and_the_version_file_are_followed(repo):
    repo.git("mv", "ci", "scripts")
    repo.git("mv", "version.txt", "scripts/number")
    os.symlink("scripts", "ci")
    os.symlink("ci/number", "version.txt")
    repo.commit({"scripts/manywheel.yml": CONFIG.replace("ci/", "scripts/")})
    call(*COMMAND)
    assert (repo.show("version.txt"), repo.show("scripts/number")) == (b"ci/number", b"2.14.0\n")
    assert repo.show("scripts/manywheel.pins.json")


def test_a_base_at_another_version(repo):
    assert codes(call_json("release", "cut", "2.9", expect=1)) == ["cut-version"]
    assert "cut-version" in codes(call_json("release", "cut", "3.0"))
    assert repo.show("version.txt", "bump/3.1") == b"3.1.0a0\n"


@pytest.mark.parametrize(
    ("current", "release", "following"),
    [
        ("2.14.0a0", "2.14.0", "2.15.0a0"),
        ("2.14.3.dev7", "2.14.3", "2.15.0.dev0"),
        ("2.14.3", "2.14.3", "2.15.0"),
        ("2.14.0.post1", "2.14.0.post1", "2.15.0"),
        ("2.13.3", "2.14.0", "2.15.0"),
        ("2.14.0-dev", "2.14.0", "2.15.0-dev"),
        ("2.14", "2.14.0", "2.15"),
        ("2.14.0rc2", "2.14.0", "2.15.0"),
        ("1!2.14.0a1+git1", "1!2.14.0", "1!2.15.0a0+git1"),
    ],
)
def test_versions_keep_their_spelling(current, release, following):
    series = Series(2, 14)
    assert first_release(current, series) == release
    assert bumped_version(current, series.following) == following


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("2.14.1", "usage"),
        ("2.014", "usage"),
        ("2.14 --next 2.14", "usage"),
        ("2.14 --base none", "cut-base"),
        ("2.14 --base=--all", "cut-base"),
        ("2.14 --push", "no-remote"),
        ("2.14 --config ci/none.yml", "cut-config"),
        ("2.14 --config ../gitconfig", "cut-config"),
    ],
)
def test_bad_calls(repo, words, code):
    assert codes(call_json("release", "cut", *words.split(), expect=2)) == [code]
    assert not repo.branches()


@pytest.mark.parametrize(
    ("addition", "place"),
    [
        ("  version_file: none\n", "none"),
        ("  version_file: ci/setup.sh\n", "ci/setup.sh"),
        ("x: 1\n", "ci/manywheel.yml:10"),
    ],
)
def test_faults_in_the_base_are_named_by_their_path_in_the_repository(repo, addition, place):
    repo.commit({"ci/manywheel.yml": CONFIG + addition})
    assert [f["file"] for f in call_json(*COMMAND, "--base", "main", expect=2)["findings"]] == [place]


def test_outside_a_repository():
    assert codes(call_json(*COMMAND, expect=2)) == ["no-repository"]
