"""Whole runs of the generated workflows."""

import os
import re

import pytest

from tests.support.act import PYTHON, Repository, docker_calls
from tests.support.served import serve_folder
from tests.support.tools import REPOSITORY, manywheel_json

CPU = "{accelerator: cpu, image: none, plat: auto}"
CUDA = "{accelerator: cu130, image: none, plat: auto, cuda_arch: [9.0, 12.0+PTX]}"
TPU = ", tpu" if PYTHON != "3.10" else ""  # libtpu starts at 3.11
BORROWING = """\
hooks:
  before_build: |
    echo 'int borrowed;' | cc -shared -x c - -o "$ON_THE_HOST"
    echo "import ctypes; ctypes.CDLL('$ON_THE_HOST')" >> saxpy/__init__.py
"""


@pytest.fixture
def publishing(tmp_path):
    """The config's lines for an index in a folder, which is served."""
    with serve_folder(tmp_path / "index") as host:
        yield f"\npublish: {{to: {tmp_path / 'index'}, url: '{host.url}'}}"


def test_the_cpu_and_cuda_lanes_go_from_checkout_to_proven_wheels(tmp_path):
    repository = Repository(tmp_path, f"targets: [{CPU}, {CUDA}{TPU}]")
    status, results, log = repository.act(ref="refs/tags/v1.0.0-rc2")
    assert status == 0, log
    chains = [f"{lane}-x86_64/{job}" for lane in ("cpu", "cu130") for job in ("build", "preflight", "upload")]
    assert [job for job in ["plan", *chains, "complete"] if results[job] != "success"] == []
    cpu, cuda = repository.wheels()
    assert cpu.name.startswith("saxpy-1.0.0+cpu-2-cp3")
    assert cuda.name.startswith("saxpy-1.0.0+cu130-2-cp3")
    assert "-gencode=arch=compute_120,code=sm_120" in log
    assert "code=compute_120" not in log  # a candidate gets no PTX
    assert log.count("preflight passed") == 2
    assert re.search(r"cu130-x86_64 +passed +1 of 1 +not run", log)
    assert manywheel_json("check", cuda, "--cuda-arch", "9.0;12.0")["exit_code"] == 0


@pytest.mark.large
def test_a_nightly_a_candidate_and_its_release_reach_the_index_and_install_from_it(tmp_path, publishing):
    repository = Repository(tmp_path, f"targets: [{CPU}]{publishing}")
    offline = {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": (tmp_path / "nothing").as_uri()}
    for ref, folder in (
        ("heads/nightly", "nightly/cpu"),
        ("tags/v1.0.0-rc1", "test/cpu"),
        ("tags/v1.0.0", "cpu"),
    ):
        status, results, log = repository.act(ref=f"refs/{ref}", env=offline)
        assert (status, results["publish"], results["installed"]) == (0, "success", "success"), log
        assert len(list((tmp_path / "index" / folder).glob("saxpy/*.whl"))) == 1
        assert (results.get("cpu-x86_64/build") == "success") is (folder != "cpu")


def test_a_wheel_that_borrows_a_library_turns_the_run_red(tmp_path):
    """The wheel is built in a mock container, so this also checks the exact calls of docker."""
    target = "{accelerator: cpu, image: 'registry.example/builder:1'}"
    library = tmp_path / "libborrowed.so"
    repository = Repository(tmp_path, f"targets: [{target}]\nenv: {{ON_THE_HOST: {library}}}\n{BORROWING}")
    status, results, log = repository.act()
    assert status == 1
    assert results["cpu-x86_64/build"] == "success", log
    assert (results["cpu-x86_64/preflight"], results["cpu-x86_64/upload"]) == ("failure", "failure")
    assert re.search(r"error\[borrowed[\w-]*\].*libborrowed.so", log)
    assert repository.wheels() == []

    start, *inside, owner, stop = docker_calls(tmp_path / "bin")
    checkout, temp = start[4].partition(":")[0], start[6].partition(":")[0]
    mounts = ["--volume", f"{checkout}:{checkout}", "--volume", f"{temp}:{temp}", "--workdir", checkout]
    image = "registry.example/builder:1"
    assert start == ["run", "--detach", "--rm", *mounts, "--entrypoint", "sleep", image, "5d"]
    build, repair, check = (call[call.index("c0ffee") + 1 :] for call in inside[-3:])
    name = f"py{PYTHON}-cpu-x86_64"
    assert build == [f"{temp}/manywheel/venv/bin/manywheel", "build", name, "--outdir", ".manywheel/dist"]
    assert re.fullmatch(r"\.manywheel/dist/saxpy-1\.0\.0\.dev\d{8}\+cpu-cp.*\.whl", repair.pop(2))
    assert repair[1:] == ["repair", "--build", name, "--wheel-dir", "wheelhouse"]
    assert (check[1], check[3:]) == ("check", ["--build", name])
    assert "--env=MANYWHEEL_VERSION" in inside[-1]
    assert owner == ["exec", "c0ffee", "chown", "-R", f"{os.getuid()}:{os.getgid()}", ".", temp]
    assert stop == ["rm", "--force", "c0ffee"]


@pytest.mark.parametrize(
    ("template", "old", "new", "skipped", "red"),
    [
        ("_wheel-lane", "\n  build:\n", "\n  build:\n    if: false\n", "build", "cpu-x86_64/upload"),
        ("wheels", "    if: fromJSON", "    if: false && fromJSON", "cpu-x86_64", "complete"),
    ],
    ids=["a build", "a whole lane"],
)
def test_a_skipped_job_turns_the_run_red(tmp_path, template, old, new, skipped, red):
    repository = Repository(tmp_path, f"targets: [{CPU}]")
    name = f"workflows_src/{template}.yml.j2"
    (repository.root / "workflows_src").mkdir()
    (repository.root / name).write_text((REPOSITORY / name).read_text().replace(old, new))
    status, results, log = repository.act()
    assert (status, results["plan"], results[red]) == (1, "success", "failure")
    assert re.search(f"the job {skipped} did not succeed; its result is: (skipped|absent)", log), log
    assert f"py{PYTHON}-cpu-x86_64 produced no wheel" in log
