"""Publish checks that the wheels match the builds of the matrix."""

import pytest

from tests.release.index.hosted import CONFIG, command, matrix_wheels, wheel, write_config


@pytest.mark.parametrize("channel", ["test", "release"])
def test_a_release_is_all_or_nothing(index, channel):
    write_config()
    wheels = matrix_wheels("1")
    done = index.publish(*wheels[:3], "--channel", channel, expect=1)
    assert done.errors == ["incomplete"] and "py3.13-xpu-x86_64" in done.stderr
    assert index.contents() == {}
    index.publish(*wheels, "--channel", channel)
    assert len(index.crawl()) == 4


def test_a_partial_nightly_is_published_and_fails_until_the_rest_arrives(index):
    write_config()
    wheels = matrix_wheels("2.dev1")
    assert index.publish(*wheels[:3], expect=1).errors == ["incomplete"]
    assert len(index.crawl()) == 3
    index.publish(wheels[3])


def test_only_adds_builds_to_a_release(index):
    write_config()
    index.publish(*matrix_wheels("1"), "--channel", "release")
    write_config(CONFIG.replace("3.13", "3.13, 3.14"))
    late = wheel("1+cpu", python="3.14")
    assert index.publish(late, "--channel", "release", "--only", "py3.14-*", expect=1).errors == [
        "incomplete"
    ]
    assert index.publish(late, "--channel", "release", "--only", "py*-cpu-x86_64").codes == []
    assert len(index.crawl()) == 5


def test_only_warns_when_there_is_no_release_to_add_to(index):
    write_config()
    done = index.publish(*matrix_wheels("1")[:2], "--channel", "release", "--only", "*cpu*")
    assert done.codes == ["partial-release"]


def test_wheels_of_no_expected_build_are_refused(index):
    write_config()
    strays = [wheel("1+cpu", python="3.11"), wheel("1+cpu", python="3.12", name="q")]
    done = index.publish(*matrix_wheels("1"), *strays, "--only", "*cpu*", expect=1)
    assert done.errors == ["not-promised"] * 4
    assert index.contents() == {}


def test_variant_stands_in_for_the_label_when_builds_are_matched(index):
    write_config()
    wheels = [wheel("1", python=python) for python in ("3.12", "3.13")]
    index.publish(*wheels, "--variant", "xpu", "--only", "*xpu*")
    assert len(index.links("test/xpu/p/")) == 2


def test_a_wheel_is_checked_against_its_own_builds_gpus(index):
    write_config("project: p\npython: [3.12]\ntargets: [{accelerator: cuda, version: 13.0, cuda_arch: 9.0}]")
    path = wheel("1+cu130", python="3.12")
    alone = command("check", path, "--cuda-arch", "9.0", expect=1)
    assert index.publish(path, expect=1).errors[0] in alone.stderr
