"""The exit codes and the printed report of a whole preflight."""

import platform
import re

import pytest

from tests.support.preflight import preflight
from tests.support.project import ARCH
from tests.support.tools import manywheel, run


def test_a_dependency_that_cannot_be_installed(project):
    report = preflight(project.wheel(metadata="Requires-Dist: nowhere\n"), "--installer", "pip", expect=1)
    assert report["codes"] == ["install-failed"]
    assert "nowhere" in report["findings"][0]["cause"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    "tag", [f"cp399-cp399-linux_{ARCH}", "py3-none-linux_riscv64", f"py3-none-manylinux_2_99_{ARCH}"]
)
def test_what_cannot_run_here_is_never_a_pass(project, tag, installer):
    assert preflight(project.wheel(tag), "--installer", installer, expect=3)["imports"] == []


def test_repair_can_chain_preflight(project):
    project.extension(needs=[project.library("liba.so")])
    assert project.repair("--preflight")["preflight"]["exit_code"] == 0
    project.files["p/__init__.py"] = "raise SystemExit(4)"
    assert "status 4" in project.repair("--preflight", expect=1)["preflight"]["findings"][0]["cause"]


def test_bad_calls(project):
    assert (
        "is not a working Python"
        in manywheel("preflight", project.wheel(), "--python", "/bin/true", expect=2).stderr
    )
    assert "--timeout" in manywheel("preflight", project.wheel(), "--timeout", "0", expect=2).stderr
    run("truncate", "-s", "10", project.wheel().rename("p-1-py3-none-any.whl"))
    assert "not a ZIP" in manywheel("preflight", "p-1-py3-none-any.whl", expect=2).stderr


def test_the_output_is_folded_but_for_what_was_borrowed_and_ends_with_the_system(project):
    own = [project.library(f"libown{number}.so", folder=project.build / "own") for number in range(4)]
    project.files |= {f"p/{library.name}": library for library in own}
    outside = [project.library(f"libout{number}.so") for number in range(4)]
    project.extension(needs=[*own, *outside], rpath=f"$ORIGIN:{project.lib}")
    command = ["preflight", project.wheel(), "--installer", "uv"]
    short, verbose = (manywheel(*command, *flags, expect=1).stdout for flags in ([], ["-v"]))
    assert re.search(r"wheel +5 libraries +p", short)
    assert (short.count("libown"), short.count("libout"), verbose.count("libown")) == (0, 4, 4)
    rows = dict(line.split(None, 1) for line in verbose.splitlines()[-6:])
    assert list(rows) == ["OS", "glibc", "Python", "driver", "GPUs", "runtimes"]
    assert (rows["glibc"], rows["Python"]) == (platform.libc_ver()[1], platform.python_version())
