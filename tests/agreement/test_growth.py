"""The work of repair and check grows linearly with a wheel. It is counted in calls, and never timed."""

import itertools
import sys
import threading

import pytest

from manywheel import api
from tests.support.project import ARCH, PYTHON, Project

TAG = f"{PYTHON}-{PYTHON}-manylinux_2_28_{ARCH}"


def fan_into_a_chain(folder, count, chain_rpath="$ORIGIN", last_needs=""):
    """Build `count` libraries that all need the first of `count` others, each of which needs the next."""
    project = Project(folder)
    needed = project.library("libB0000.so")

    def add(name, need, template):
        # Names of one length can be swapped in the compiled file. Nothing looks its functions up.
        content = template.replace(b"libA0000.so", name.encode()).replace(b"libB0000.so", need.encode())
        project.files[f"p/{name}"] = content

    def compiled(rpath):
        flags = ["-nostdlib", "-s", "-Wl,--disable-new-dtags"]
        return project.library("libA0000.so", *flags, needs=[needed], rpath=rpath).read_bytes()

    link, fan = compiled(chain_rpath), compiled("$ORIGIN")
    last = f"libc{count:04}.so"
    needs = [project.library(last_needs)] if last_needs else []
    project.files[f"p/{last}"] = project.library(last, code="void B0000_value() {}", needs=needs)
    for number in range(count):
        add(f"libc{number:04}.so", f"libc{number + 1:04}.so", link)
        add(f"libf{number:04}.so", "libc0000.so", fan)
    project.extension()
    return project.wheel(TAG)


def chain_that_inherits_its_rpath(folder, count):
    return fan_into_a_chain(folder, count, chain_rpath="")


def chain_that_ends_outside(folder, count):
    return fan_into_a_chain(folder, count, last_needs="liboutside.so")


def chain_that_ends_in_a_provider(folder, count):
    return fan_into_a_chain(folder, count, last_needs="libtorch.so")


def modules_that_use_an_indirect_dependency(folder, count):
    """Each module links only the head of the chain, and calls a function of the chain's last library."""
    project = Project(folder)
    end = project.library("libB0000.so")
    head = project.library("libA0000.so", "-nostdlib", needs=[end], rpath="$ORIGIN")
    module = project.extension(
        needs=[head], rpath="$ORIGIN/..", code="int B0000_value(void);", value="B0000_value()"
    )
    del project.files["p/e.so"]
    for number in range(count):
        link = head.read_bytes().replace(b"libA0000", b"libc%04d" % number)
        project.files[f"p/libc{number:04}.so"] = link.replace(b"libB0000", b"libc%04d" % (number + 1))
        project.files[f"p/d{number}/e.so"] = module.read_bytes().replace(b"libA0000", b"libc0000")
    project.files[f"p/libc{count:04}.so"] = end.read_bytes().replace(b"libB0000", b"libc%04d" % count)
    return project.wheel(TAG)


def many_requirements(folder, count):
    project = Project(folder)
    project.extension(needs=[project.library("liba.so")], rpath="$ORIGIN")
    project.files["p/liba.so"] = project.lib / "liba.so"
    return project.wheel(TAG, "".join(f"Requires-Dist: project{number}>=1\n" for number in range(count)))


def many_commands(folder, count):
    project = Project(folder)
    project.extension()
    project.files |= {f"p/m{number}.py": "" for number in range(count)}
    commands = "".join(f"go{number} = p.m{number}:main\n" for number in range(count))
    project.files["p-1.dist-info/entry_points.txt"] = f"[console_scripts]\n{commands}"
    return project.wheel(TAG)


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


@pytest.mark.parametrize("command", [api.check, api.repair])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        (fan_into_a_chain, 25),
        (chain_that_inherits_its_rpath, 25),
        (chain_that_ends_outside, 25),
        (chain_that_ends_in_a_provider, 25),
        (modules_that_use_an_indirect_dependency, 25),
        (many_requirements, 100),
        (many_commands, 100),
    ],
)
def test_work_grows_linearly(tmp_path, command, shape, size):
    wheels = [shape(tmp_path / str(factor), size * factor) for factor in (1, 2, 4)]
    command(wheels[0])  # so that imports and caches are not counted
    small, medium, large = (calls_made(command, wheel) for wheel in wheels)
    # Differences leave out the fixed cost. Linear work gives 2, and quadratic work gives 4.
    assert (large - medium) / (medium - small) < 2.3
