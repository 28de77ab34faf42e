"""The landing page's commands, as typed, with real pip and real uv."""

import sys
from datetime import datetime, timezone

import pytest

from manywheel.release.index.publish import PublishOptions, publish
from tests.release.index.hosted import sdist, wheel
from tests.support.inputs import published
from tests.support.tools import run, tool


@pytest.mark.parametrize(("installer", "kind"), [("pip", "github"), ("uv", "github"), ("uv", "s3")])
def test_a_release_gets_its_dependencies_and_its_variants_torch(user, new_index, kind):
    index = new_index(kind)
    ours = wheel("1+cu126", metadata="Requires-Dist: torch>=2.14,<2.15\nRequires-Dist: dep>=2\n")
    index.publish(ours, "--channel", "release", "--url", index.url)
    index.host.missing_status = 403
    needs_sympy = "Requires-Dist: sympy\n"
    newer_torch = wheel("2.14.1", name="torch")
    user.others.publish("default", wheel("1"), wheel("9"), newer_torch, wheel("2", name="dep"))
    user.others.publish("default", wheel("1", name="sympy"))
    user.others.publish(
        "cu126", wheel("2.14.0+cu126", name="torch", metadata=needs_sympy), wheel("1", name="dep")
    )
    run(tool("uv"), "pip", "install", "--python", user.environment.python, newer_torch)
    user.follow_page(index, "release", "cu126")
    assert user.has("p", "torch", "dep", "sympy") == ["1+cu126", "2.14.0+cu126", "2", "1"]


def test_a_nightly_takes_no_other_prerelease_than_those_that_it_pins(user, index):
    metadata = "Requires-Dist: torch==2.15.0.dev7\nRequires-Dist: dep\nRequires-Dist: runtime\n"
    index.publish(wheel("2.dev1+cu130"), wheel("2.dev2+cu130", metadata=metadata), "--url", index.url)
    index.host.negotiates_json = True
    user.others.publish("default", wheel("2"), wheel("1", name="dep"), wheel("2a1", name="dep"))
    user.others.publish("nightly/cu130", wheel("2.15.0.dev7+cu130", name="torch"))
    user.others.publish("vendor", wheel("13", name="runtime"))
    user.follow_page(index, "nightly", "cu130")
    assert user.has("p", "torch", "dep", "runtime") == ["2.dev2+cu130", "2.15.0.dev7+cu130", "1", "13"]
    assert "nightly/cu130/p/index.json" in index.host.served
    assert [key for key in index.host.served if key.endswith(".whl.metadata")]


def test_the_second_candidate_replaces_the_first(user, index):
    user.others.publish("default", wheel("1", name="dep"))
    for build in "12":
        index.publish(wheel("1+cpu", build=build, metadata="Requires-Dist: dep\n"), "--url", index.url)
        user.follow_page(index, "test", "cpu")
        assert user.has("p", "dep") == [f"1+cpu-{build}", "1"]


def test_a_wheel_with_no_label_beats_its_namesake_on_the_default_index(user, index):
    metadata = "Requires-Dist: dep\nRequires-Dist: torch; extra == 'gpu'\n"
    index.publish(wheel("1", build="1", metadata=metadata), "--channel", "release", "--url", index.url)
    user.others.publish("default", wheel("1", build="9"), wheel("1", name="dep"))
    user.follow_page(index, "release", "cpu")
    assert user.has("p", "dep") == ["1-1", "1"]


def test_a_yanked_release_or_one_for_another_python_is_passed_over(user, index):
    unsuited = wheel("3", metadata=f"Requires-Python: >=3.{sys.version_info.minor + 1}\n")
    index.publish(wheel("1"), wheel("2"), unsuited, "--channel", "release")
    index.release("yank", "2", "--reason", "it crashes")
    user.install("p", "--index-url", f"{index.url}/cpu")
    assert user.has("p") == ["1"]
    assert "it crashes" in user.install("p==2", "--index-url", f"{index.url}/cpu").stderr


@pytest.mark.parametrize("installer", ["uv"])
def test_uv_can_exclude_newer_uploads_from_the_html_pages(user, index):
    for version, year in (("1", 2020), ("2", 2022)):
        options = PublishOptions(channel="release", now=datetime(year, 1, 1, tzinfo=timezone.utc))
        publish(index.site(), [wheel(version)], options)
    user.type(f"uv pip install p --exclude-newer 2021-01-01 --index-url {index.url}/cpu")
    assert user.has("p") == ["1"]


def test_only_the_newest_candidates_sdist_is_installed(user, index):
    for build in "12":
        index.publish(wheel("1", build=build, python="3.8"), sdist("1", content=f"candidate-{build}"))
    user.others.publish("default", published("setuptools-*"))
    user.install("p", "--no-deps", "--extra-index-url", f"{index.url}/test/cpu")
    assert user.has("p") == ["candidate-2"]
