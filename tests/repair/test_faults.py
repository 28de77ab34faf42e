"""When a repair fails or is killed, it leaves no partial wheel, no changed input and no avoidable litter."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.project import Project
from tests.support.toolchains import bwrap
from tests.support.tools import manywheel, run, tool

PATIENCE = 120  # seconds; only a hang comes near it


class Scene:
    """A wheel with three binaries to edit, its right result, and an older file under that result's name."""

    def __init__(self, wheel, result):
        self.wheel, self.result = wheel, result
        self.original = wheel.read_bytes()
        self.out, self.tmp = Path("out").absolute(), Path("tmp").absolute()
        self.out.mkdir()
        self.tmp.mkdir()
        self.output = self.out / result.name
        self.output.write_text("older")
        self.env = {**os.environ, "TMPDIR": str(self.tmp)}

    def command(self, *flags):
        return [sys.executable, "-m", "manywheel", "repair", self.wheel, "-w", self.out, "-q", *flags]

    def start(self, *flags, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.command(*flags), env=self.env, **pipes, **options)

    def use_patchelf(self, script):
        program = Path("patchelf").absolute()
        program.write_text(f"#!/bin/sh\nfor file; do :; done\n{script}\n")
        program.chmod(0o755)
        self.env["MANYWHEEL_PATCHELF"] = str(program)

    def assert_nothing_changed(self):
        assert self.wheel.read_bytes() == self.original
        assert self.output.read_text() == "older"
        assert (os.listdir(self.out), os.listdir(self.tmp)) == ([self.output.name], [])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("faults"))
    libraries = [project.library(name) for name in ("liba.so", "libb.so")]
    for library in libraries:
        with library.open("ab") as file:
            file.write(random.Random(0).randbytes(300_000))
    project.extension(needs=libraries)
    wheel = project.wheel()
    return wheel, project.repair(wheel=wheel)["path"]


@pytest.fixture
def scene(built):
    return Scene(*built)


def finish(child):
    try:
        errors = child.communicate(timeout=PATIENCE)[1]
    finally:
        child.kill()
    assert "Traceback" not in errors
    return child.returncode, errors


def wait_for(condition, child):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert child.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


def stalled(scene, *flags):
    """A repair in the middle of its edits, and the helpers that it is waiting for."""
    scene.use_patchelf("touch started; exec sleep 600")
    child = scene.start(*flags)
    wait_for(Path("started").exists, child)
    return child, psutil.Process(child.pid).children()


@pytest.mark.parametrize(
    ("stop", "jobs"),
    [(signal.SIGINT, "1"), (signal.SIGINT, "2"), (signal.SIGTERM, "2"), (signal.SIGHUP, "2")],
)
def test_an_interrupt_ends_the_helpers_and_leaves_nothing(scene, stop, jobs):
    child, helpers = stalled(scene, "--jobs", jobs)
    child.send_signal(stop)
    assert finish(child) == (130, "manywheel: interrupted\n")
    assert helpers and not any(helper.is_running() for helper in helpers)
    scene.assert_nothing_changed()


def test_more_interrupts_do_not_cut_the_clean_up_short(scene):
    child, _ = stalled(scene, "--jobs", "2")
    for _ in range(3000):
        child.send_signal(signal.SIGINT)
        time.sleep(0.0001)
    assert finish(child)[1] == "manywheel: interrupted\n"
    scene.assert_nothing_changed()


def test_after_kill_9_no_leftover_is_a_wheel_and_a_rerun_works(scene):
    child, _ = stalled(scene)
    child.send_signal(signal.SIGSTOP)  # so that it starts no helper after they are listed
    helpers = psutil.Process(child.pid).children()
    for process in (child, *helpers):
        process.kill()
    assert finish(child)[0] == -signal.SIGKILL
    assert [*scene.out.rglob("*.whl"), *scene.tmp.rglob("*.whl")] == [scene.output]
    assert (scene.output.read_text(), scene.wheel.read_bytes()) == ("older", scene.original)
    del scene.env["MANYWHEEL_PATCHELF"]
    assert finish(scene.start())[0] == 0
    assert scene.output.read_bytes() == scene.result.read_bytes()


@pytest.mark.parametrize("short_by", [1, 200_000, 600_000])
def test_a_write_that_fails_at_any_point(scene, short_by):
    most = scene.result.stat().st_size - short_by
    child = scene.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)))
    exit_code, errors = finish(child)
    assert (exit_code, "File too large" in errors) == (1, True)
    scene.assert_nothing_changed()


def in_mounts(scene, mounts, expect):
    """The findings, and what the two folders hold before the mounts vanish."""
    script = (
        f'"$@" > report; status=$?; ls -A {scene.out} > out.txt; ls -A {scene.tmp} > tmp.txt; exit $status'
    )
    sandbox = [bwrap(), "--dev-bind", "/", "/", *mounts, "sh", "-c", script, "sh"]
    run(*sandbox, *scene.command("--json"), env=scene.env, expect=expect)
    (report,) = json.loads(Path("report").read_text())["wheels"]
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    return errors, Path("out.txt").read_text().split(), Path("tmp.txt").read_text().split()


def test_a_full_output_folder(scene):
    (error,), out, tmp = in_mounts(scene, ["--size", "400000", "--tmpfs", scene.out], expect=1)
    assert (error["code"], error["cause"], out, tmp) == ("io-error", "No space left on device", [], [])
    assert "output folder" in error["fix"]


def test_a_full_temporary_folder(scene):
    scene.env["MANYWHEEL_PATCHELF"] = tool("patchelf")  # which needs a copy of each binary
    (error,), _, tmp = in_mounts(scene, ["--size", "100000", "--tmpfs", scene.tmp], expect=1)
    assert (error["code"], error["cause"], tmp) == ("io-error", "No space left on device", [])
    assert "TMPDIR" in error["fix"]
    scene.assert_nothing_changed()


def test_a_read_only_output_folder(scene):
    (error,), _, _ = in_mounts(scene, ["--ro-bind", scene.out, scene.out], expect=1)
    assert (error["code"], error["cause"]) == ("io-error", "Read-only file system")
    assert error["file"].startswith(str(scene.out))
    scene.assert_nothing_changed()


def test_read_only_inputs_are_no_obstacle(scene):
    inputs = scene.wheel.parents[1]
    assert in_mounts(scene, ["--ro-bind", inputs, inputs], expect=0) == ([], [scene.output.name], [])
    assert scene.output.read_bytes() == scene.result.read_bytes()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "cannot run /absent/patchelf: No such file"),
        ('ulimit -c 0; truncate -s 5000 "$file"; kill -SEGV $$', "was killed by signal 11"),
        ('touch "$file.tmp"; echo no memory >&2; exit 1', "no memory"),
    ],
    ids=["missing", "crashing", "failing"],
)
def test_a_broken_patchelf(scene, script, cause):
    scene.env["MANYWHEEL_PATCHELF"] = "/absent/patchelf"
    if script:
        scene.use_patchelf(script)
    exit_code, errors = finish(scene.start())
    assert (exit_code, cause in errors) == (1, True)
    scene.assert_nothing_changed()


def test_two_repairs_into_one_folder(scene):
    scene.use_patchelf(f'touch started; until [ -e go ]; do sleep 0.02; done; exec {tool("patchelf")} "$@"')
    first = scene.start()
    try:
        wait_for(Path("started").exists, first)
        manywheel("repair", scene.wheel, "-w", scene.out, env={"TMPDIR": scene.tmp})
        assert scene.output.read_bytes() == scene.result.read_bytes()
    finally:
        Path("go").touch()
    assert finish(first)[0] == 0
    manywheel("check", scene.output)
    assert (os.listdir(scene.out), os.listdir(scene.tmp)) == ([scene.output.name], [])
