"""Builds that outlast a job, and the compiler cache between runs, under act."""

import os
import re
import time

import pytest

from tests.support.act import Repository
from tests.support.guides import write
from tests.support.kernels import path_with
from tests.support.tools import manywheel, tool

CPU = "targets: [{accelerator: cpu, image: none, plat: auto}]"
PYTHONS = "[3.10, 3.13]"
# The real gcc, except that in certain jobs it never finishes compiling a certain file.
SLOW_GCC = """#!/bin/sh
case "$GITHUB_JOB $DESIRED_PYTHON $*" in *" -E"*) ;; {}) exec sleep 600 ;; esac
exec {} "$@"
"""


def repository_in(folder, build, slow="never", python=PYTHONS):
    """act gives the jobs a PATH that starts with `folder`/bin."""
    path_with(folder / "bin", "3.10", "3.13", sccache=True)
    write(folder, {"bin/gcc": SLOW_GCC.format(slow, tool("gcc"))})
    (folder / "bin/gcc").chmod(0o755)
    return Repository(folder, CPU, python, build, host_python=folder / "bin/python3.10")


def cache_use(log):
    return re.findall(r"/(build\S*) [^:]*: +py(\S+)-cpu-x86_64 +(\w+) +(\d+) hits?, (\d+) miss", log)


def test_a_build_that_runs_out_of_time_finishes_in_the_next_job(tmp_path):
    repository = repository_in(
        tmp_path, "{stop_after: 0.7, job_per_python: false}", slow='"build 3.13 "*module.c*'
    )
    step = "<% macro after_build() %>\n- run: echo all built in $GITHUB_JOB\n<% endmacro %>"
    write(repository.root, {"workflows_src/hooks.j2": step})
    status, results, log = repository.act(ref="refs/tags/v1.0.0-rc1")
    assert status == 0, log
    assert cache_use(log) == [
        ("build", "3.10", "built", "0", "2"),
        ("build", "3.13", "unfinished", "1", "0"),
        ("build-2", "3.13", "built", "1", "1"),
    ], log
    assert "note[out-of-time]" in log and "error[" not in log
    assert results.get("cpu-x86_64/build-3") != "success"
    assert re.findall(r": all built in (\S+)", log) == ["build-2"]
    assert [wheel.name.split("-")[3] for wheel in repository.wheels()] == ["cp310", "cp313"]
    assert not (tmp_path / "caches").exists()  # a release saves none


def test_a_build_that_makes_no_progress_turns_the_run_red(tmp_path):
    repository = repository_in(tmp_path, "{stop_after: 0.15}", slow="*libsaxpy.c*", python="3.10")
    status, results, log = repository.act()
    assert (status, results["cpu-x86_64/build"], results["cpu-x86_64/upload"]) == (1, "failure", "failure"), (
        log
    )
    assert re.search(r"error\[no-progress\].*py3.10-cpu-x86_64 ran out of time", log)
    assert results.get("cpu-x86_64/build-2") != "success"
    assert repository.wheels() == []


def test_a_late_stop_after_does_not_let_a_build_run_into_the_timeout(tmp_path):
    repository = repository_in(tmp_path, "{stop_after: 9000}", python="3.10")
    job = {"JOB_STARTED": int(time.time()) - 24 * 3600, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    done = manywheel("ci", "build", "py3.10-cpu-x86_64", "wheelhouse", cwd=repository.root, env=job, expect=1)
    assert re.search(r"error\[no-progress\].*\n.*raise `build.stop_after` and", done.stdout + done.stderr)


@pytest.mark.large
def test_a_push_writes_the_cache_a_pull_request_only_reads_it_and_a_release_starts_empty(tmp_path):
    repository = repository_in(tmp_path, "{}", python="3.10")

    def hits_and_misses(**event):
        status, _, log = repository.act(**event)
        assert status == 0, log
        return tuple(map(int, cache_use(log)[0][3:]))

    def saved():
        return {path: path.read_bytes() for path in (tmp_path / "caches").iterdir()}

    assert hits_and_misses() == (0, 2)
    before = saved()
    with open(repository.root / "src/module.c", "a") as file:
        file.write(f"int changed;{os.linesep}")
    assert hits_and_misses(event="pull_request") == (1, 1)
    assert hits_and_misses(ref="refs/tags/v1.0.0-rc1") == (0, 2)
    config = repository.root / "ci/manywheel.yml"
    config.write_text(config.read_text().replace("build: {}", "build: {cache_in_releases: true}"))
    assert hits_and_misses(ref="refs/tags/v1.0.0-rc2") == (1, 1)
    assert saved() == before
