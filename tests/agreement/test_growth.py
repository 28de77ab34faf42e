"""The work of repair and check grows linearly with a wheel. It is counted in calls, and never timed."""

import itertools
import sys
import threading

import pytest

from manywheel import api
from tests.agreement.reports import fails_today
from tests.support.project import ARCH, PYTHON, Project

TAG = f"{PYTHON}-{PYTHON}-manylinux_2_28_{ARCH}"


def fan_into_a_chain(folder, count):
    """`count` libraries that each need the head of one chain of `count`."""
    project = Project(folder)
    needed = project.library("libB0000.so")
    template = project.library("libA0000.so", "-nostdlib", "-s", needs=[needed], rpath="$ORIGIN").read_bytes()

    def add(name, need):
        # Names of one length can be swapped in the compiled file. Nothing looks its functions up.
        content = template.replace(b"libA0000.so", name.encode()).replace(b"libB0000.so", need.encode())
        project.files[f"p/{name}"] = content

    project.files[f"p/libc{count:04}.so"] = project.library(
        f"libc{count:04}.so", code="void B0000_value() {}"
    )
    for number in range(count):
        add(f"libc{number:04}.so", f"libc{number + 1:04}.so")
        add(f"libf{number:04}.so", "libc0000.so")
    project.extension()
    return project.wheel(TAG)


def many_requirements(folder, count):
    project = Project(folder)
    project.extension(needs=[project.library("liba.so")], rpath="$ORIGIN")
    project.files["p/liba.so"] = project.lib / "liba.so"
    return project.wheel(TAG, "".join(f"Requires-Dist: project{number}>=1\n" for number in range(count)))


def calls_made(command, wheel):
    """The calls and returns of Python and built-in functions, in all threads."""
    counter = itertools.count()

    def count(frame, event, argument):
        next(counter)

    threading.setprofile(count)
    sys.setprofile(count)
    try:
        (report,) = command(wheel)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert report.ok, report.findings
    return next(counter)


@pytest.mark.parametrize(
    ("command", "shape", "size"),
    [
        pytest.param(
            api.check, fan_into_a_chain, 25, marks=fails_today("it walks the chain for each library")
        ),
        (api.repair, fan_into_a_chain, 25),
        (api.check, many_requirements, 100),
        pytest.param(
            api.repair, many_requirements, 100, marks=fails_today("the work is quadratic in the lines")
        ),
    ],
)
def test_work_grows_linearly(tmp_path, command, shape, size):
    wheels = [shape(tmp_path / str(factor), size * factor) for factor in (1, 2, 4)]
    command(wheels[0])  # so that imports and caches are not counted
    small, medium, large = (calls_made(command, wheel) for wheel in wheels)
    # Differences leave out the fixed cost. Linear work gives 2, and quadratic work gives 4.
    assert (large - medium) / (medium - small) < 2.3
