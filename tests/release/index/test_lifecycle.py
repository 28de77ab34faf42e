"""Promoting, yanking and pruning."""

import json
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from manywheel.release.index.publish import PublishOptions, publish
from tests.release.index.hosted import CONFIG, command, matrix_wheels, snapshot, wheel, write_config
from tests.support.in_process import call


def released(index):
    return [path for path in index.crawl() if not path.startswith(("test/", "nightly/"))]


def test_promote_copies_the_newest_candidate_byte_for_byte(any_index):
    any_index.publish(wheel("1+cpu", build="9"), wheel("1+xpu", build="9"), wheel("1.0.1+cpu", build="11"))
    cpu, xpu = wheel("1+cpu", build="10"), wheel("1+xpu", build="10")
    any_index.publish(cpu, xpu)
    before = any_index.contents()
    assert any_index.release("promote", "v1.0.0", "--dry-run").actions == ["add", "add"]
    assert any_index.contents() == before
    for folder, actions in (("first", ["add", "add"]), ("rerun", ["keep", "keep"])):
        done = any_index.release(
            "promote", "v1", "--download", folder, "--variant", "xpu", "--url", any_index.url
        )
        assert done.actions == actions
        assert snapshot(Path(folder)) == {xpu.name: xpu.read_bytes()}
        assert any_index.links("xpu/p/")[xpu.name]["href"] == "{url}#sha256={sha256}".format(**done.files[1])
    assert released(any_index) == [f"cpu/p/{cpu.name}", f"xpu/p/{xpu.name}"]
    assert list(any_index.contents().values()).count(cpu.read_bytes()) == 2
    any_index.release("promote", "1.0.1")
    assert len(released(any_index)) == 3


def test_promote_needs_no_config_to_know_that_a_lane_is_missing(index):
    write_config()
    wheels = matrix_wheels("1", "2")
    index.publish(*matrix_wheels("1", "1"))
    index.publish(*wheels[:2], "--only", "*cpu*")
    Path("ci/manywheel.yml").rename("moved.yml")
    done = index.release("promote", "1", "--allow-fewer", expect=1)
    assert done.errors == ["incomplete"] and "py3.12-xpu-x86_64" in done.stderr
    assert released(index) == []
    index.publish(*wheels[2:], "--only", "*xpu*", "--config", "moved.yml")
    write_config(CONFIG.replace("3.13", "3.14"))  # main has moved on since the cut
    assert index.release("promote", "1").actions == ["add"] * 4


def test_a_candidate_with_no_recorded_matrix_is_compared_with_the_config(index):
    index.publish(*matrix_wheels("1")[:3])
    write_config()
    assert index.release("promote", "1", expect=1).errors == ["incomplete"]


def test_with_no_matrix_a_candidate_is_compared_with_the_one_before(index):
    index.publish(wheel("1+cpu", build="1"), wheel("1+xpu", build="1"), wheel("1+cpu", build="2"))
    assert "py3-none on any in xpu" in index.release("promote", "1", expect=1).stderr
    index.release("promote", "1", "--allow-fewer")
    assert released(index) == ["cpu/p/p-1+cpu-2-py3-none-any.whl"]


def test_promote_refuses_files_that_are_not_the_tested_ones(index):
    wheels = [wheel("1+cpu"), wheel("1+cu130"), wheel("1+xpu")]
    index.publish(*wheels)
    (index.folder / "test/xpu/p" / wheels[2].name).write_bytes(b"other")
    (index.folder / "test/cu130/p" / wheels[1].name).unlink()
    before = index.contents()
    assert index.release("promote", "1", expect=1).errors == ["candidate-damaged"] * 2
    assert index.contents() == before


def test_a_later_candidate_does_not_change_a_release(index):
    index.publish(wheel("1", build="1"))
    index.release("promote", "1")
    index.publish(wheel("1", build="2"))
    assert index.release("promote", "1", expect=1).errors == ["already-released"]
    index.release("yank", "1")
    index.release("promote", "1")
    assert ["data-yanked" in link for link in index.links("cpu/p/").values()] == [True, False]


def test_a_yanked_candidate_is_not_promoted(index):
    index.publish(wheel("1"))
    assert "it is in test/cpu/" in index.release("yank", "1", expect=1).stderr
    index.release("yank", "1", "--channel", "test")
    assert index.release("promote", "1", expect=1).errors == ["yanked"]


def test_yank_marks_every_variant_and_undo_restores_the_pages(any_index):
    any_index.publish(wheel("1+cpu"), wheel("2+cpu"), wheel("2+xpu"), "--channel", "release")
    before, reason = any_index.contents(), 'crashes "<b>&\u00e9'

    def marks():
        return [
            link.get("data-yanked") for at in ("cpu/p/", "xpu/p/") for link in any_index.links(at).values()
        ]

    any_index.release("yank", "2", "--dry-run")
    assert any_index.contents() == before
    any_index.release("yank", "2", "--variant", "xpu")
    assert marks() == [None, None, ""]
    any_index.release("yank", "v2", "--reason", reason)
    assert any_index.release("yank", "2").actions == ["keep", "keep"]
    assert marks() == [None, reason, reason]
    assert b"p==2" not in any_index.contents()["index.html"]
    any_index.release("yank", "2", "--undo")
    assert any_index.contents() == before


def test_a_late_build_of_a_yanked_release_is_yanked(index):
    index.publish(wheel("1", python="3.12"), "--channel", "release")
    index.release("yank", "1")
    index.publish(wheel("1", python="3.13"), "--channel", "release")
    assert [file["yanked"] for file in json.loads(index.contents()["cpu/p/index.json"])["files"]] == [
        True,
        True,
    ]


def test_a_build_with_no_build_tag_joins_the_candidate_that_was_released(index):
    write_config("project: p\npython: [3.12]\ntargets: [{accelerator: cpu}]")
    index.publish(wheel("1+cpu", build="2", python="3.12"))
    index.release("promote", "1")
    write_config("project: p\npython: [3.12, 3.13, 3.14]\ntargets: [{accelerator: cpu}]")

    def add(python, metadata="", expect=0):
        path = wheel("1+cpu", python=python, metadata=metadata)
        return index.publish(path, "--channel", "release", "--only", f"py{python}-*", expect=expect)

    assert add("3.13", "Requires-Dist: numpy\n", expect=1).codes == ["wheels-disagree"]
    assert add("3.13").codes == []
    assert index.release("promote", "1").actions == ["keep"]
    index.release("yank", "1")
    assert add("3.14").codes == ["yanked"]
    assert ["data-yanked" in link for link in index.links("cpu/p/").values()] == [True] * 3


def test_a_released_wheel_is_superseded_only_once_yanked_and_only_by_a_higher_build_tag(index):
    """Given a pin, uv takes the highest build tag even if it is yanked."""

    def release(build, expect=0):
        return index.publish(wheel("1", build=build), "--channel", "release", expect=expect).errors

    release("2")
    assert release("3", expect=1) == ["already-released"]
    index.release("yank", "1")
    assert release("1", expect=1) == ["already-released"]
    index.publish(wheel("1", build="1"))
    assert index.release("promote", "1", expect=1).errors == ["already-released"]
    release("3")
    assert ["data-yanked" in link for link in index.links("cpu/p/").values()] == [True, False]


def nightlies_left(index):
    return [path.split("-")[1] for path in index.crawl() if path.startswith("nightly/")]


def test_prune_drops_old_nightlies_and_never_frees_their_names(any_index):
    old = wheel("2.dev9+cpu")
    any_index.publish(old, wheel("2.dev10+cpu"), wheel("2.dev9+xpu"), wheel("1+cpu"), wheel("0+cpu"))
    before = any_index.contents()
    assert any_index.release("prune", "--keep-count", "1", "--dry-run").actions == ["remove"]
    assert any_index.contents() == before
    if any_index.release("prune", "--keep-count", "1").codes == ["deletion-deferred"]:
        assert old.read_bytes() in any_index.contents().values()
        any_index.release("prune", "--keep-count", "1")
    assert nightlies_left(any_index) == ["2.dev10+cpu", "2.dev9+xpu"]
    assert {key.rpartition("/")[2] for key in before.keys() - any_index.contents()} == {
        old.name,
        f"{old.name}.metadata",
    }
    assert any_index.publish(wheel("2.dev9+cpu", content="other"), expect=1).errors == ["name-taken"]
    assert "pruned" in any_index.publish(old).codes
    assert old.read_bytes() not in any_index.contents().values()


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ([], "234"),
        (["--keep-days", "15"], "34"),
        (["--keep-count", "1"], "4"),
        (["--keep-days", "15", "--keep-count", "3"], "234"),
        (["--keep-days", "25", "--keep-count", "1"], "234"),
        (["--keep-days", "1"], "4"),
        (["--keep-days", "1", "--allow-empty"], ""),
    ],
)
def test_a_nightly_stays_if_either_limit_keeps_it(index, flags, left):
    write_config("publish: {keep_count: 3}")
    for number, age in enumerate((30, 20, 10, 2), start=1):
        then = datetime.now(timezone.utc) - timedelta(days=age)
        publish(index.site(), [wheel(f"1.dev{number}")], PublishOptions(now=then))
    index.release("prune", *flags)
    assert nightlies_left(index) == [f"1.dev{number}" for number in left]


def test_prune_leaves_a_nightly_that_can_be_installed(index):
    index.publish(wheel("1.dev1"), wheel("1.dev2"), wheel("1.dev3"))
    index.release("yank", "1.dev3")
    assert index.release("prune", "--keep-count", "1").codes == ["last-nightly"]
    assert nightlies_left(index) == ["1.dev2", "1.dev3"]


@pytest.mark.parametrize(
    ("words", "exit_code", "said"),
    [
        (["promote", "1"], 2, "several projects: p, q"),
        (["promote", "1-rc1", "--project", "p"], 1, "it has 1"),
        (["promote", "one", "--project", "p"], 2, "not a version"),
        (["promote", "1+cpu", "--project", "p"], 2, "promoted together"),
        (["promote", "1", "--project", "../p"], 2, "not a valid project name"),
        (["promote", "1", "--project", "p", "--download", "d"], 2, "go together"),
        (["promote", "1", "--project", "p", "--download", "d", "--variant", "xpu"], 2, "it has cpu"),
        (["yank", "7", "--project", "p"], 1, "has no p 7"),
        (["yank", "1", "--project", "p", "--channel", "test", "--reason", "caf\udce9"], 2, "printable"),
        (["yank", "1", "--project", "p", "--channel", "test", "--reason", "\x1b[2J"], 2, "printable"),
        (["prune", "--project", "p"], 2, "--keep-days or --keep-count"),
        (["prune", "--project", "p", "--keep-count", "-1"], 2, "must be at least 0"),
        (["prune", "--project", "p", "--keep-count", "1"], 0, "has no nightlies"),
    ],
)
def test_a_mistaken_call_changes_nothing(index, words, exit_code, said):
    index.publish(wheel("1"), wheel("1", name="q"))
    before = index.contents()
    assert said in command("release", *words, *index.flags, expect=exit_code).stderr
    assert index.contents() == before


@pytest.mark.parametrize("destination", ["s3//wheels/x", "me@host:/srv/whl", "a-file"])
def test_a_mistyped_destination_does_not_become_a_folder(destination):
    Path("a-file").touch()
    assert "bad-destination" in call("publish", wheel("1"), "--to", destination, expect=2).stderr
    assert not Path("s3").exists()


def test_pruning_where_there_is_no_index_fails():
    done = call("release", "prune", "--to=typo", "--project=p", "--keep-days=1", expect=2)
    assert "holds no index" in done.stderr


def test_the_pages_of_a_github_index_are_not_taken_for_a_folder_index(new_index):
    index = new_index("github")
    index.publish(wheel("1.dev1"))
    for words in (["release", "prune", "--keep-count=1"], ["publish", wheel("1.dev2")]):
        assert "github://OWNER/REPO" in call(*words, "--to", index.pages, expect=2).stderr


def test_promoting_a_yanked_release_again_says_that_it_stays_yanked(new_index):
    index = new_index("folder")
    index.publish(wheel("1", build="1"))
    for words in (("promote", "1"), ("yank", "1")):
        index.release(*words)
    assert "stays yanked" in call("release", "promote", "1", "--to", index.folder).stderr
