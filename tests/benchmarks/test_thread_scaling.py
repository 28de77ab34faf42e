"""The thread scaling benchmark, from an installed distribution to its verdict."""

import itertools

import pytest

from benchmarks import thread_scaling
from benchmarks.thread_scaling import raw_wheel_of
from tests.support.project import dynamic, extract, members


@pytest.fixture
def installed(project, monkeypatch):
    project.files["p/liba.so"] = a = project.library("liba.so")
    project.extension(needs=[a], rpath="$ORIGIN")
    monkeypatch.syspath_prepend(project.install(project.wheel()).site)


@pytest.mark.usefixtures("installed")
def test_an_installed_distribution_is_zipped_again_without_its_rpaths(tmp_path, project):
    wheel = raw_wheel_of("p", tmp_path)
    assert {"p/e.so", "p/liba.so", "p-1.dist-info/METADATA"} <= set(members(wheel))
    assert dynamic(extract(wheel, "e.so"), "RUNPATH") == []
    report = project.repair(wheel=wheel)
    assert report["findings"] == []
    assert project.install(report["path"]).value() == 1


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("differs", [False, True])
def test_the_verdict_follows_the_bytes(monkeypatch, capsys, differs):
    if differs:
        count = itertools.count()
        monkeypatch.setattr(thread_scaling, "_sha256", lambda _: str(next(count)))
    assert thread_scaling.main(["--from-installed", "p", "--threads", "1", "4"]) == differs
    assert ("the same bytes" in capsys.readouterr().out) != differs


def test_a_distribution_that_is_missing_is_named(capsys):
    assert thread_scaling.main(["--from-installed", "absent"]) == 1
    assert capsys.readouterr().err == "error: absent is not installed\n"
