"""Sdists and other platforms' wheels, whose names do not say which candidate they belong to."""

import json
from pathlib import Path

import pytest

from tests.release.index.hosted import (
    CONFIG,
    command,
    matrix_wheels,
    sdist,
    wheel,
    windows_wheel,
    write_config,
)

SDIST, WINDOWS = "p-1.tar.gz", "p-1-cp312-cp312-win_amd64.whl"
FIRST, SECOND = "a" * 40, "b" * 40


def candidate(build):
    return [*matrix_wheels("1", build), sdist("1", content=build), windows_wheel("1", content=build)]


def test_each_candidate_keeps_its_own_and_the_promoted_ones_are_released(any_index):
    write_config(CONFIG + "sdist: true")
    first, second = candidate("1"), candidate("2")
    any_index.publish(*first)
    addresses = any_index.links("test/cpu/p/")
    any_index.publish(*second)
    assert set(any_index.publish(*second).actions) == {"keep"}
    any_index.release("promote", "1", "--download=saved", "--variant=cpu")
    for old, new in zip(first[-2:], second[-2:], strict=True):
        for folder in ("test/cpu/p/", "cpu/p/"):
            assert (
                any_index.download(folder, new.name)
                == new.read_bytes()
                == Path("saved", new.name).read_bytes()
            )
        assert old.read_bytes() in any_index.contents().values()
        assert addresses[old.name]["href"] != any_index.links("test/cpu/p/")[old.name]["href"]
    assert len(any_index.links("cpu/p/")) == 4
    any_index.release("yank", "1")
    assert all("data-yanked" in link for link in any_index.links("cpu/p/").values())


def test_they_can_follow_in_a_call_of_their_own_that_names_the_candidate(index):
    index.publish(wheel("1+cpu", build="2"))
    assert "--candidate N" in index.publish(sdist("1"), expect=2).stderr
    assert index.publish(wheel("1+xpu", build="2"), "--candidate=3", expect=2).errors == ["usage"]
    index.publish(sdist("1").parent, "--candidate=rc2")
    assert [file["path"] for file in index.release("promote", "1").files] == [
        "cpu/p/build-2/p-1.tar.gz",
        "cpu/p/p-1+cpu-2-py3-none-any.whl",
    ]
    assert index.publish(sdist("1", content="other"), "--channel=release", expect=1).errors == [
        "already-released"
    ]


def test_a_candidate_lacks_no_sdist_that_the_config_builds_and_no_platform_that_the_last_one_had(index):
    write_config(CONFIG + "sdist: true")
    assert "sdist" in index.publish(*matrix_wheels("1", "1"), expect=1).stderr
    index.publish(*matrix_wheels("2.dev1"))  # a nightly needs none
    index.publish(*candidate("1"))
    index.publish(*matrix_wheels("1", "2"), "--only=*")
    refusal = index.release("promote", "1", expect=1).stderr
    assert "sdist" in refusal and "win_amd64" in refusal
    index.publish(sdist("1"), "--candidate=2")
    index.release("promote", "1", "--allow-fewer")


@pytest.mark.parametrize(
    ("platform", "errors"),
    [
        ("macosx_11_0_arm64", []),
        ("musllinux_1_2_x86_64", []),
        ("manylinux_2_28_ppc64le", []),
        ("manylinux_2_28_aarch64", ["not-promised"]),
    ],
)
def test_a_wheel_needs_no_build_in_the_matrix_only_if_no_lane_could_build_it(index, platform, errors):
    write_config()
    other = wheel("1+cpu", python="3.12", platform=platform)
    assert index.publish(*matrix_wheels("1"), other, expect=len(errors)).errors == errors


def test_they_are_checked_like_any_wheel(index):
    ours = wheel("1", python="3.12", metadata="Requires-Dist: a\n")
    assert index.publish(ours, windows_wheel("1"), expect=1).errors == ["wheels-disagree"]
    assert index.publish(sdist("1").rename("p-2.tar.gz"), expect=1).errors == ["metadata-mismatch"]
    assert index.publish(sdist("1").rename("source.tar.gz"), expect=2).errors == ["bad-file-name"]
    assert index.publish(wheel("1", metadata="Requires-Python: 3.8+\n"), expect=1).errors == [
        "bad-requires-python"
    ]
    assert index.contents() == {}


def test_a_manifest_has_the_new_format_only_if_it_needs_it(index):
    index.publish(wheel("1+xpu"), sdist("1"))
    manifests = (index.contents()[f"test/{variant}/p/manifest.json"] for variant in ("xpu", "cpu"))
    assert [json.loads(text)["format_version"] for text in manifests] == [1, 2]


def test_the_landing_pages_pin_also_fits_the_wheels_with_no_label(index):
    index.publish(wheel("1+cpu", python="3.12"), windows_wheel("1"), sdist("1"))
    page = index.contents()["index.html"].decode()
    assert "p==1 " in page and "p==1+cpu" not in page and "win_amd64" in page


def test_a_nightlys_are_pruned_with_it(any_index):
    for day in "12":
        any_index.publish(wheel(f"1.dev{day}", build=day), sdist(f"1.dev{day}"), windows_wheel(f"1.dev{day}"))
    for _ in range(2):  # on GitHub, the second one deletes
        any_index.release("prune", "--keep-count=1")
    assert len(any_index.crawl()) == 3 and not [key for key in any_index.contents() if "dev1" in key]


def test_files_from_another_commit_never_join_a_candidate_or_a_release(index):
    index.publish(wheel("1+cpu", build="1"), "--commit", FIRST)
    assert index.publish(wheel("1+xpu", build="1"), "--commit", SECOND, expect=1).errors == ["other-source"]
    assert index.release("promote", "1", "--commit", SECOND, expect=1).errors == ["other-source"]
    index.release("promote", "1", "--commit", FIRST[:12])
    late = [wheel("1+xpu"), "--channel=release", "--commit"]
    assert index.publish(*late, SECOND, expect=1).errors == ["other-source"]
    index.publish(*late, FIRST)
    index.publish(wheel("1+cpu", build="2"), "--commit", SECOND)
    command("publish", wheel("2"), *index.flags, "--commit=main", expect=2)


def test_a_mistyped_candidate_is_refused(index):
    index.publish(wheel("1+cpu", build="1"))
    assert "has no candidate 11" in index.publish(windows_wheel("1"), "--candidate=11", expect=2).stderr


def test_a_platform_is_missed_however_many_candidates_have_lacked_it(index):
    index.publish(wheel("1+cpu", build="1"), windows_wheel("1"))
    for build in "23":
        index.publish(wheel("1+cpu", build=build))
        assert "win_amd64" in index.release("promote", "1", expect=1).stderr


def test_prune_keeps_the_last_nightly_for_linux(index):
    index.publish(linux := wheel("1.dev1"))
    index.publish(windows_wheel("1.dev2"), sdist("1.dev3"))
    index.release("prune", "--keep-count=1")
    assert set(index.links("nightly/cpu/p/")) == {linux.name, "p-1.dev3.tar.gz"}


def test_the_landing_page_preselects_a_variant_for_linux(index):
    index.publish(wheel("1+cpu.torch2.14"), windows_wheel("1"))
    page = (index.folder / "index.html").read_text()
    assert page.index("<span>CPU, torch 2.14<") < page.index("<span>CPU, other platforms<")


def test_a_candidate_that_lost_its_musl_wheel_is_incomplete_but_may_need_a_newer_macos(index):
    def wheels(build, *platforms):
        return [wheel("1", build=build, python="3.12", platform=platform) for platform in platforms]

    linux, musl = "manylinux_2_28_x86_64", "musllinux_1_2_x86_64"
    index.publish(*wheels("1", linux, musl, "macosx_11_0_arm64"))
    index.publish(*wheels("2", linux, "macosx_12_0_arm64"))
    refusal = index.release("promote", "1", expect=1).stderr
    assert "musl x86_64" in refusal and "macosx" not in refusal
    index.publish(*wheels("2", musl))
    index.release("promote", "1")


def test_newer_wheels_for_windows_neither_hide_nor_push_out_those_for_linux(index):
    for number in (1, 2):
        index.publish(wheel(f"1.dev{number}+cpu", python="3.12"))
        index.publish(windows_wheel(f"1.dev{number + 2}"))
    assert b"p==1.dev2+cpu" in index.contents()["index.html"]
    index.release("prune", "--keep-count=2")
    assert len(index.links("nightly/cpu/p/")) == 4


@pytest.mark.parametrize("order", [1, -1])
def test_the_install_commands_are_those_of_the_linux_wheel(index, order):
    linux = wheel("1+cpu", python="3.12", metadata="Requires-Dist: torch==2.14.*\n")
    for path in [linux, windows_wheel("1+cpu")][::order]:
        index.publish(path, "--channel=release", "--ignore=wheels-disagree")
    (needs,) = json.loads(index.contents()["cpu/p/manifest.json"])["needs"].values()
    assert needs["torch"] == ["torch==2.14.*"]


def test_torchs_index_is_the_one_that_the_lane_built_with(index):
    write_config("project: p\npython: 3.12\ntorch: 2.18.0rc1\ntargets: cpu")
    index.publish(wheel("1+cpu.torch2.18", python="3.12", metadata="Requires-Dist: torch==2.18.*\n"))
    (needs,) = json.loads(index.contents()["test/cpu.torch2.18/p/manifest.json"])["needs"].values()
    assert needs["torch_index"].endswith("/test/cpu")
