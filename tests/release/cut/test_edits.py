import json
import os

import pytest

from tests.support.in_process import call, call_json, codes
from tests.support.repository import CONFIG

COMMAND = ("release", "cut", "2.14")


def with_edits(*edits):
    rows = [dict(zip(("files", "find", "replace", "expect"), edit, strict=True)) for edit in edits]
    return {
        "ci/manywheel.yml": CONFIG.partition("    - {files")[0]
        + "".join(f"    - {json.dumps(row)}\n" for row in rows)
    }


def test_every_mismatch_is_reported_with_its_places_and_nothing_changes(repo):
    repo.commit(
        with_edits(("ci/*.sh", "@main", "x", 1), ("ci/*.sh", "@master", "x", 1), ("*.sh", "get", "x", 2))
    )
    before = repo.snapshot()
    twice, never, nowhere = call_json(*COMMAND, expect=1)["findings"]
    assert repo.snapshot() == before
    assert twice["file"] == "ci/manywheel.yml:9"
    assert (
        twice["cause"]
        == "'@main' should match once, and matches 2 times in 1 file\nci/setup.sh:1\nci/setup.sh:2"
    )
    assert "matches 0 times in 1 file" in never["cause"]
    assert "`*.sh` matches no file" in nowhere["cause"]


def test_text_is_literal_and_edits_build_on_each_other(repo):
    first, second = (
        ("a.txt", ".*", r"\1 ${{ x }} {0} v{major}_{minor}", 1),
        ("a.txt", "v{major}_{minor}", "", 1),
    )
    repo.commit(with_edits(first, second) | {"a.txt": "a.*b"})
    call(*COMMAND)
    assert repo.show("a.txt") == rb"a\1 ${{ x }} {0} b"


@pytest.mark.parametrize(
    ("globs", "edited"),
    [
        ("*.in", ".a.in"),
        ("**/*.in", ".a.in d/[b].in d/e/c.in"),
        ("./d/**", "d/[b].in d/e/c.in"),
        ("d/[b].in", "d/[b].in"),
        (["d/*/?.in", "d/e/*"], "d/e/c.in"),
    ],
)
def test_globs(repo, globs, edited):
    files = dict.fromkeys([".a.in", "d/[b].in", "d/e/c.in"], "old")
    repo.commit(with_edits((globs, "old", "new", len(edited.split()))) | files)
    call(*COMMAND)
    assert [name for name in files if repo.show(name) == b"new"] == edited.split()


def test_a_glob_that_matches_nothing_is_a_warning_if_the_count_is_right(repo):
    repo.commit(with_edits((["ci/*.sh", "gone/*"], "@main", "x", 2)))
    assert "edit-unused-glob" in codes(call_json(*COMMAND))


def test_modes_line_ends_encodings_and_odd_names_survive(repo):
    odd = os.fsdecode(b'd/caf\xe9 "\n\t.txt')
    repo.write({"d/dos": b"a\r\nb\r\n", "d/run": "a\nb\n", odd: b"\xe9 a\nb", "d/binary": b"\0a\nb"})
    (repo.path / "d/run").chmod(0o755)
    os.symlink("a\nb", "d/link")
    repo.commit(with_edits(("d/*", "a\nb", "x\ny", 3)))
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},d/module")
    repo.git("commit", "-qm", "Add a submodule")
    repo.write({".gitattributes": "* text\n"})
    assert "+\\xe9 x" in call(*COMMAND, "--dry-run").stdout
    call(*COMMAND)
    assert [repo.show(name) for name in ("d/dos", "d/run", odd)] == [b"x\r\ny\r\n", b"x\ny\n", b"\xe9 x\ny"]
    assert not repo.git("diff", "main", "release/2.14", "--", "d/binary", "d/link", "d/module")
    assert repo.git("ls-tree", "release/2.14", "d/run").startswith("100755")


def test_a_mismatch_says_what_was_passed_over(repo):
    repo.write({"d/binary": b"\0old"})
    os.symlink("binary", "d/link")
    repo.commit(with_edits(("d/*", "old", "new", 1)))
    said = call(*COMMAND, expect=1).stderr
    assert "d/binary is binary" in said
    assert "d/link is a link" in said


def test_an_edit_of_a_generated_workflow_is_refused(repo):
    repo.write(with_edits((".github/**", "saxpy wheels", "x", 1)))
    repo.commit_workflows()
    (finding,) = call_json(*COMMAND, expect=1)["findings"]
    assert finding["code"] == "edit-generated"
    assert ".github/workflows/wheels.yml" in finding["cause"]


def test_edits_of_templates_and_of_the_config_reach_the_workflows(repo):
    repo.write(
        with_edits(
            (["workflows_src/*", ".github/workflows/hand.yml"], "@main", "@v{major}", 3),
            ("ci/manywheel.yml", "cpu}\n  -", "xpu}\n  -", 1),
        )
        | {"workflows_src/own.yml.j2": "name: own@main\n", ".github/workflows/hand.yml": "name: hand@main\n"}
        | {"workflows_src/gone.yml.j2": "<% if 'main' in '@main' %>\nname: nightly only\n<% endif %>\n"}
    )
    repo.commit_workflows()
    call(*COMMAND)
    assert repo.show(".github/workflows/own.yml").endswith(b"name: own@v2\n")
    assert repo.show(".github/workflows/hand.yml") == b"name: hand@v2\n"
    assert b"xpu-x86_64" in repo.show(".github/workflows/wheels.yml")
    assert (
        repo.git("diff", "--name-only", "--diff-filter=D", "main", "release/2.14")
        == ".github/workflows/gone.yml"
    )


def test_an_edit_of_the_config_does_not_match_its_own_definition(repo):
    repo.commit(with_edits(("ci/manywheel.yml", "saxpy", "saxpy-lts", 1)))
    call(*COMMAND)
    assert repo.show("ci/manywheel.yml") == repo.show("ci/manywheel.yml", "main").replace(
        b"saxpy", b"saxpy-lts", 1
    )


def test_an_edit_that_breaks_the_config_is_refused(repo):
    repo.commit(with_edits(("ci/manywheel.yml", "cuda,", "cuba,", 1)))
    assert codes(call_json(*COMMAND, expect=1))[0] == "edit-breaks-config"
    assert not repo.branches()


def test_a_project_without_generated_workflows_gets_none(repo):
    repo.commit({".github/workflows/wheels.yml": "name: by hand\n"})
    assert "cut-no-workflows" in codes(call_json(*COMMAND))
    assert not repo.git("diff", "main", "release/2.14", "--", ".github")
