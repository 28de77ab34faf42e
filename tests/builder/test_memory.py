"""Parallel jobs follow the container's memory, and a compiler that the kernel kills is reported as that."""

import json
from pathlib import Path

import pytest

from manywheel.threads import usable_cores
from tests.builder.test_build import HERE, seen
from tests.support.containers import image, podman
from tests.support.tools import REPOSITORY, manywheel


@pytest.mark.parametrize(
    ("rest", "variables", "jobs"),
    [
        ("build: {sccache: no, memory_per_job: 100MB}", {}, str(usable_cores())),
        ("build: {sccache: no, memory_per_job: 100TB}", {}, "1"),
        ("build: {sccache: no}\nenv: {MAX_JOBS: 77}", {}, "77"),
        ("build: {sccache: no}", {"CMAKE_BUILD_PARALLEL_LEVEL": 55}, "55"),
    ],
)
def test_every_build_tool_gets_one_number_of_jobs(plain, monkeypatch, rest, variables, jobs):
    for name in ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"):
        monkeypatch.delenv(name, raising=False)
    manywheel("build", plain(rest=rest), *HERE, env=variables)
    assert (seen()["MAX_JOBS"], seen()["CMAKE_BUILD_PARALLEL_LEVEL"]) == (jobs, jobs)


@pytest.mark.parametrize("jobs", ["0", "$(nproc)"])
def test_a_number_of_jobs_that_is_none_is_pointed_out_and_not_spread(plain, jobs):
    said = manywheel("build", plain(), *HERE, env={"MAX_JOBS": jobs}).stderr
    assert f"MAX_JOBS is `{jobs}`" in said
    assert int(seen()["CARGO_BUILD_JOBS"]) > 0


def test_memory_without_its_unit_is_refused(plain):
    said = manywheel("build", plain(rest="build: {memory_per_job: 9}"), *HERE, expect=2).stderr
    assert "`9` is only 9 bytes" in said


def test_in_a_small_container_there_is_one_job_and_a_killed_compiler_is_explained(plain, tmp_path):
    doubling = "".join(f"#define X{n + 1} X{n} X{n} X{n} X{n}\n" for n in range(14))
    Path("plain.c").write_text(f"#define X0 1,\n{doubling}int huge[] = {{X14}};")
    paths = (REPOSITORY, Path(pytest.__file__).parents[1])
    options = [f"--volume={path}:{path}:ro" for path in paths] + [f"--volume={tmp_path}:{tmp_path}"]
    options += [
        "--memory=300m",
        "--memory-swap=300m",
        f"--workdir={tmp_path}",
        f"--env=PYTHONPATH={paths[0]}:{paths[1]}",
    ]
    command = ["python3", "-m", "manywheel", "build", plain(), "--no-isolation", "--json"]
    done = podman("run", "--rm", "--pull=never", *options, image("builder"), *command, expect=1)
    first = json.loads(done.stdout)["findings"][0]
    assert (first["code"], seen()["MAX_JOBS"]) == ("out-of-memory", "1"), done.stderr
    assert first["cause"].endswith("with 1 job in 314.6 MB")
