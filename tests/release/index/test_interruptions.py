"""A writer that is killed, or that races another, never leaves a dead link or loses an entry."""

import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from packaging.version import Version

from manywheel.errors import FaultError
from manywheel.release.index.promote import PromoteOptions, promote
from manywheel.release.index.prune import PruneOptions, prune
from manywheel.release.index.publish import PublishOptions, publish
from manywheel.release.index.stores.folder import FolderStore
from manywheel.release.index.yank import YankOptions, yank
from tests.release.index.hosted import Watched, sdist, wheel
from tests.support.tools import run

NOW = datetime(2030, 1, 1, tzinfo=timezone.utc)
WRITES = ("add", "replace", "discard")
KILLED_IN_A_COPY = """
import os, sys
from manywheel import cli
from manywheel.release.index.stores import base

base.require_unchanged = lambda source, *_: "xpu" in source.name and os.kill(os.getpid(), 9)
cli.main(sys.argv[1:])
"""


class Killed(BaseException):
    pass


def at_write(number, action):
    """Wraps a store, so that `action` runs just before its write of this number."""
    writes = itertools.count()
    return lambda store: Watched(
        store, lambda method, _: method in WRITES and next(writes) == number and action()
    )


def die():
    raise Killed


def publishing(*wheels):
    return lambda site: publish(site, wheels, PublishOptions(now=NOW))


def scenario(name):
    """Return the wheels that the index starts with, and the job to interrupt."""
    if name == "publish":
        return [wheel("1.dev1+cpu")], publishing(wheel("1.dev2+cpu"), wheel("1.dev2+xpu"))
    if name.startswith("whole"):
        torch = "Requires-Dist: torch\n"
        first, second = (
            [wheel("1+cpu.torch2.14", build=build, metadata=torch), sdist("1", content=build)]
            for build in "12"
        )
        options = PublishOptions(now=NOW, commit="a" * 40)
        if name == "whole candidate":
            return first, lambda site: publish(site, second, options)
        return first, lambda site: promote(site, "p", Version("1"), PromoteOptions(now=NOW))
    if name == "promote":
        return [wheel("1+cpu"), wheel("1+xpu")], lambda site: promote(
            site, "p", Version("1"), PromoteOptions(now=NOW)
        )
    nightlies = [wheel(f"1.dev{number}+{variant}") for number in (1, 2) for variant in ("cpu", "xpu")]
    if name == "yank":
        return nightlies, lambda site: yank(site, "p", Version("1.dev2"), YankOptions())
    return nightlies, lambda site: prune(site, "p", PruneOptions(keep_count=1))


def comparable(index):
    """Return the index's contents without the mock GitHub server's address, which varies."""
    address = index.github.url.encode() if index.pages else b"\0"
    return {key: content.replace(address, b"") for key, content in index.contents().items()}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *itertools.product(["folder", "github"], ["publish", "promote", "prune"]),
        *itertools.product(["folder", "github"], ["whole candidate", "whole promotion"]),
        ("folder", "yank"),
        ("s3", "publish"),
    ],
)
def test_killed_before_any_write_the_index_works_and_a_rerun_finishes(new_index, kind, name):
    start, job = scenario(name)

    def started():
        index = new_index(kind)
        publishing(*start)(index.site())
        return index

    undisturbed = started()
    before, writes = set(undisturbed.crawl()), []
    job(undisturbed.site(lambda store: Watched(store, lambda method, _: writes.append(method in WRITES))))
    after = set(undisturbed.crawl())
    if kind == "github":
        job(undisturbed.site())  # on GitHub, the next prune deletes the files
    assert sum(writes) >= 4
    for number in range(1, sum(writes), 5) if kind == "s3" else range(sum(writes)):  # its server is slow
        index = started()
        with pytest.raises(Killed):
            job(index.site(at_write(number, die)))
        assert before & after <= set(index.crawl()) <= before | after
        for _ in range(2 if (kind, name) == ("github", "prune") else 1):
            job(index.site())
        assert comparable(index) == comparable(undisturbed)


def test_a_real_kill_in_the_middle_of_a_copy_leaves_no_lock_held_and_no_partial_file(index):
    index.publish(wheel("1.dev1+xpu"))
    wheels = [wheel("1.dev2+cpu"), wheel("1.dev2+xpu")]
    run(sys.executable, "-c", KILLED_IN_A_COPY, "publish", *wheels, *index.flags, expect=-signal.SIGKILL)
    assert "nightly/xpu/p/.manywheel.draft" in index.contents()
    assert len(index.crawl()) == 1
    index.publish(*wheels)
    assert len(index.crawl()) == 3
    assert [key for key in index.contents() if ".manywheel" in key] == [".manywheel.lock"]


def test_a_candidate_whose_publish_was_killed_between_variants_is_not_promoted(index):
    with pytest.raises(Killed):
        publishing(wheel("1+cpu"), wheel("1+xpu"))(index.site(at_write(5, die)))
    assert index.release("promote", "1", "--project", "p", expect=1).errors == ["incomplete"]


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_whole_publish_just_before_any_write_of_another_loses_nothing(new_index, kind):
    ours, theirs = [wheel("1.dev1+cpu")], [wheel("1.dev2+cpu"), wheel("1.dev2+cpu", name="q")]
    in_turn = new_index(kind)
    publishing(*ours, *theirs)(in_turn.site())
    # Two files, the manifest, the project's two pages, the summary, and three pages more.
    for number in (2, 3, 5) if kind == "s3" else range(9):
        index = new_index(kind)
        publishing(*ours)(index.site(at_write(number, lambda index=index: publishing(*theirs)(index.site()))))
        assert index.contents() == in_turn.contents()


def test_two_torch_versions_that_are_published_at_once_both_reach_the_shared_page(new_index):
    ours, theirs = ([wheel(f"1+cpu.torch2.{minor}", build="1"), sdist("1")] for minor in (13, 14))
    theirs[1], options = ours[1], PublishOptions(now=NOW, commit="a" * 40)
    in_turn, writes = new_index("folder"), []
    publish(
        in_turn.site(lambda store: Watched(store, lambda method, _: writes.append(method in WRITES))),
        ours,
        options,
    )
    publish(in_turn.site(), theirs, options)
    for number in range(sum(writes)):
        index = new_index("folder")
        publish(
            index.site(at_write(number, lambda index=index: publish(index.site(), theirs, options))),
            ours,
            options,
        )
        assert index.contents() == in_turn.contents() and len(index.links("test/cpu.torch/p/")) == 2


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_publishers_that_all_read_the_same_manifest_all_get_in(new_index, kind):
    index = new_index(kind)
    index.publish(wheel("1.dev0"))
    wheels = [wheel(f"1.dev{number}") for number in range(1, 5)]
    together = threading.Barrier(len(wheels), timeout=120)
    sites = [index.site(at_write(2, together.wait)) for _ in wheels]
    with ThreadPoolExecutor(len(wheels)) as pool:
        list(pool.map(lambda site, path: publishing(path)(site), sites, wheels))
    assert len(index.crawl()) == 5
    assert b"p==1.dev4" in index.contents()["index.html"]


def test_of_two_files_racing_for_one_name_the_second_is_refused(any_index, waits):
    ours, theirs = wheel("1"), wheel("1", content="other")
    with pytest.raises(FaultError, match="never replaced"):
        publishing(ours)(any_index.site(at_write(0, lambda: any_index.publish(theirs))))
    assert len(any_index.crawl()) == 1
    assert ours.read_bytes() not in any_index.contents().values()


def test_a_nightly_published_during_a_prune_stays(index):
    index.publish(wheel("1.dev1"), wheel("1.dev2"))
    prune(index.site(at_write(0, lambda: index.publish(wheel("1.dev3")))), "p", PruneOptions(keep_count=1))
    assert [path.split("-")[1] for path in index.crawl()] == ["1.dev2", "1.dev3"]


def test_a_build_published_during_a_yank_is_yanked(index):
    index.publish(wheel("1.dev1", python="3.12"))
    site = index.site(at_write(0, lambda: index.publish(wheel("1.dev1", python="3.13"))))
    yank(site, "p", Version("1.dev1"), YankOptions())
    assert ["data-yanked" in link for link in index.links("nightly/cpu/p/").values()] == [True, True]


def test_of_two_candidates_promoted_at_once_only_one_is_released(index):
    def overtake():
        index.publish(wheel("1", build="2"))
        index.release("promote", "1")

    index.publish(wheel("1", build="1"))
    with pytest.raises(FaultError, match="already released"):
        promote(index.site(at_write(0, overtake)), "p", Version("1"), PromoteOptions())
    assert list(index.links("cpu/p/")) == ["p-1-2-py3-none-any.whl"]


def test_in_a_folder_nobody_writes_between_the_comparison_and_the_swap(tmp_path):
    rival = threading.Thread(target=lambda: results.append(FolderStore(tmp_path).replace("key", b"2", None)))
    results = []

    class Pausing(FolderStore):
        def sha256(self, key):
            token = super().sha256(key)
            rival.start()
            rival.join(0.3)  # it gets this far only if the lock does not hold it
            return token

    assert Pausing(tmp_path).replace("key", b"1", None)
    rival.join()
    assert results == [False] and (tmp_path / "key").read_bytes() == b"1"
