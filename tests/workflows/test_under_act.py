"""Whole runs of the generated workflows."""

import compileall
import os
import re
import shlex

import pytest

from tests.support.act import PYTHON, Repository
from tests.support.containers import containers_of, image, podman
from tests.support.inputs import WHEELS
from tests.support.served import serve_folder
from tests.support.tools import REPOSITORY, manywheel, manywheel_json, run

CPU = "{accelerator: cpu, image: none, plat: auto}"
TESTS = """\
test:
  command: python -c 'import os, saxpy; print("tested on", os.confstr("CS_GNU_LIBC_VERSION"))'
  device_command: python -c 'import saxpy' && test -e /usr/lib/libcuda.so.1 && echo tested in a job container
"""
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


@pytest.fixture
def image_with_a_driver(tmp_path):
    """The builder image, plus a libcuda.so.1 that reports one device and does nothing else."""
    source = "int cuInit(int flags) { return 0; } int cuDeviceGetCount(int *count) { *count = 1; return 0; }"
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    name, container = f"localhost/manywheel-test/driver:{os.getpid()}", f"manywheel-test-{os.getpid()}"
    podman("create", f"--name={container}", image("builder"), "true")
    podman("cp", tmp_path / "libcuda.so.1", f"{container}:/usr/lib/libcuda.so.1")
    podman("commit", container, name)
    podman("rm", container)
    yield name
    podman("rmi", "--force", name)


def test_the_cpu_and_cuda_lanes_go_from_checkout_to_proven_wheels_in_containers(
    tmp_path, image_with_a_driver
):
    cpu = f"{{accelerator: cpu, image: {image('builder')}, preflight_image: {image('glibc228')}}}"
    cuda = f"accelerator: cu130, cuda_arch: [9.0, 12.0+PTX], image: {image('cuda')}"
    cuda = f"{{{cuda}, preflight_image: {image('builder')}, test_image: {image_with_a_driver}}}"
    repository = Repository(
        tmp_path, f"targets: [{cpu}, {cuda}]\nsdist: true\nrunners: {{cuda: device}}\n{TESTS}", build="{}"
    )
    status, results, log = repository.act_with_containers(ref="refs/tags/v1.0.0-rc2")
    assert status == 0, log
    chains = [f"{lane}-x86_64/{job}" for lane in ("cpu", "cu130") for job in ("build", "preflight", "upload")]
    jobs = ["plan", *chains, "cu130-x86_64/cuda-test", "sdist", "complete"]
    assert [job for job in jobs if results[job] != "success"] == []
    cpu, cuda = repository.wheels()
    assert cpu.name.startswith("saxpy-1.0.0+cpu-2-cp3")
    assert cuda.name.startswith("saxpy-1.0.0+cu130-2-cp3")
    assert (repository.artifacts / "sdist/saxpy-1.0.0.tar.gz").exists()
    assert "-gencode=arch=compute_120,code=sm_120" in log
    assert "code=compute_120" not in log  # a candidate gets no PTX
    assert re.search(r"cpu-x86_64/.*preflight.*: tested on glibc 2.28", log)
    assert re.search(r"device test.*: tested in a job container", log)
    assert re.search(r"cu130-x86_64 +passed +1 of 1 +passed", log)
    assert manywheel_json("check", cuda, "--cuda-arch", "9.0;12.0")["exit_code"] == 0
    assert re.search(r"cu130-x86_64 +built +0 hits, 3 misses", log)
    assert containers_of(tmp_path) == []


def test_the_s390x_lane_builds_and_tests_under_qemu(tmp_path):
    compileall.compile_dir(REPOSITORY / "manywheel", quiet=1)  # which would take long under QEMU
    repository = Repository(
        tmp_path, f"targets: [{{accelerator: cpu, arch: s390x, image: {image('s390x')}}}]"
    )
    status, _, log = repository.act_with_containers()
    assert status == 0, log
    assert [wheel.name.endswith("_s390x.whl") for wheel in repository.wheels()] == [True]
    assert repository.started_containers().count("--platform=linux/s390x") == 2
    assert re.search(r"preflight passed\n.*OS .*s390x", log)


def test_the_tpu_test_runs_in_its_container_and_fails_for_lack_of_a_tpu(tmp_path):
    targets = f"[{CPU}, {{accelerator: tpu, image: {image('builder')}}}]"
    repository = Repository(tmp_path, f"targets: {targets}\nrunners: {{tpu: device}}")
    status, results, log = repository.act_with_containers(ref="refs/tags/v1.0.0-rc2")
    assert (status, results["cpu-x86_64/upload"], results["tpu-x86_64/test"]) == (1, "success", "failure"), (
        log
    )
    assert "--privileged" in repository.started_containers()
    assert re.search(r"import +saxpy[\s\S]*error\[device-required\].*(?i:tpu)", log), log
    assert re.search(rf"run: manywheel run py{PYTHON}-tpu-x86_64 --version=\S+ --require-device", log)
    assert containers_of(tmp_path) == []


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


def test_a_wheel_that_borrows_a_library_turns_the_run_red_and_one_command_repeats_that(tmp_path):
    library = tmp_path / "libborrowed.so"
    repository = Repository(tmp_path, f"targets: [{CPU}]\nenv: {{ON_THE_HOST: {library}}}\n{BORROWING}")
    status, results, log = repository.act()
    assert status == 1
    assert results["cpu-x86_64/build"] == "success", log
    assert (results["cpu-x86_64/preflight"], results["cpu-x86_64/upload"]) == ("failure", "failure")
    assert re.search(r"error\[borrowed[\w-]*\].*libborrowed.so", log)
    assert repository.wheels() == []

    printed = re.search(r"on your own machine, run: manywheel (.*)", log)[1]
    again = manywheel(*shlex.split(printed), cwd=repository.root, env={"PIP_FIND_LINKS": WHEELS}, expect=1)
    assert re.search(r"error\[borrowed[\w-]*\].*libborrowed.so", again.stderr)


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
