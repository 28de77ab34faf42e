"""`run` and `preflight --image` in real containers."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from manywheel import api, config, matrix
from manywheel.catalog import lanes
from manywheel.environments import containers
from manywheel.pipeline.lane import LaneRunner
from manywheel.pipeline.machines import machines
from manywheel.progress import SILENT
from manywheel.wheel.filename import WheelName
from tests.support.containers import SETTINGS, containers_of, docker_service, image, podman
from tests.support.guides import write
from tests.support.inputs import published
from tests.support.loopback_index import serve_indexes
from tests.support.project import Project
from tests.support.registry import serve_registry
from tests.support.saxpy import EXAMPLE
from tests.support.tools import manywheel, manywheel_json, tool

CPU = "py3.11-cpu-x86_64"
USER = 4321


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    tool("podman")
    for name, value in {**SETTINGS, "MANYWHEEL_ENGINE": "podman"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("client", ["podman", "docker"])
def test_saxpy_goes_from_source_to_a_tested_wheel(tmp_path, monkeypatch, client):
    """The image has no manywheel and no settings: the index's address and a certificate are the user's."""
    tool(client)
    root = shutil.copytree(EXAMPLE, tmp_path / "my project", ignore=shutil.ignore_patterns("build"))
    write(tmp_path, {"company.pem": Path("/etc/ssl/certs/ca-certificates.crt").read_text() + "# ours\n"})
    target = f"{{accelerator: cpu, image: {image('builder')}, preflight_image: {image('glibc228')}}}"
    hook = 'grep -q "# ours" "$PIP_CERT"; test "$no_proxy" = 127.0.0.1; ! touch "$MANYWHEEL_CHECKOUT/written"'
    test = "python -c 'import os, saxpy; print(saxpy.backend, os.confstr(\"CS_GNU_LIBC_VERSION\"))'"
    text = f"project: saxpy\npython: 3.11\ntargets: [{target}]\nbuild: {{sccache: false}}\n"
    write(root, {"ci/manywheel.yml": f"{text}hooks:\n  before_build: {hook}\ntest:\n  command: {test}\n"})
    monkeypatch.delenv("PIP_NO_INDEX")
    with serve_indexes(tmp_path / "indexes") as served, docker_service() as service:
        index = served.publish("simple", published("setuptools-*"))
        write(tmp_path, {"pip.conf": f"[global]\nindex-url = {index}\ncert = {tmp_path / 'company.pem'}\n"})
        variables = {**service, "PIP_CONFIG_FILE": tmp_path / "pip.conf", "no_proxy": "127.0.0.1"}
        (row,) = manywheel_json("run", f"--engine={client}", cwd=root, env=variables)["builds"]
    assert (row["result"], row["image"]) == ("passed", image("builder"))
    assert "glibc 2.28" in (root / row["log"]).read_text()
    assert [path.name for path in (root / "wheelhouse").iterdir()] == [Path(row["file"]).name]
    assert (containers_of(root), (root / "written").exists()) == ([], False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_leaves_no_container_and_no_file_of_roots(checkout, number):
    """The tests run as root, so the build's folder is given to another user, as if that user had made it."""
    hook = "mkdir cached/new; touch cached/new/started; sleep 600"
    checkout(f"caches: {{build: cached}}\nhooks: {{before_build: {hook}}}")
    Path("cached").mkdir()
    os.chown("cached", USER, USER)
    command = [sys.executable, "-m", "manywheel", "run", f"--image={image('builder')}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as running:
        while not Path("cached/new/started").exists():
            assert running.poll() is None
            time.sleep(0.1)
        assert len(containers_of(Path.cwd())) == 1
        assert Path("cached/new/started").stat().st_uid == 0
        os.killpg(running.pid, number)  # as a terminal does
    deadline = time.monotonic() + (60 if number == signal.SIGKILL else 0)
    while containers_of(Path.cwd()) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert containers_of(Path.cwd()) == []
    assert {path.stat().st_uid for path in Path("cached").rglob("*")} == {USER}


def test_a_missing_image_python_or_toolkit_stops_the_run_before_any_build(checkout):
    builder = image("builder")
    checkout(targets=f"{{accelerator: cpu, image: {builder}}}, {{accelerator: xpu, image: localhost/absent}}")
    assert "localhost/absent is not on this machine" in manywheel("run", expect=3).stderr
    checkout(
        targets=f"{{accelerator: cpu, image: {builder}}}, {{accelerator: cu126, image: {builder}}}",
        python="3.11, 3.12",
    )
    said = manywheel("run", expect=3).stderr
    assert f"py3.12-cpu-x86_64: Python 3.12 is not in the image {builder}" in said
    assert f"py3.11-cu126-x86_64: the image {builder} has no cuda 12.6 toolkit" in said
    checkout(targets=f"{{accelerator: cpu, image: {image('s390x')}}}")
    assert "is for linux/s390x, not linux/amd64" in manywheel("run", expect=3).stderr
    checkout(targets=f"{{accelerator: cpu, image: {builder}, preflight_image: localhost/absent}}")
    assert "localhost/absent is not on this machine" in manywheel("run", expect=3).stderr
    assert not Path(".manywheel", CPU).exists()


@pytest.mark.parametrize("trouble", ["a dependency", "the wheel"])
def test_a_newer_glibc_is_used_if_a_dependency_needs_it_but_not_if_the_wheel_fails(
    checkout, tmp_path, monkeypatch, trouble
):
    """The two test images stand in for the catalog's."""
    images = lanes.load().manylinux_images
    monkeypatch.setitem(images, "17", image("glibc228"))
    monkeypatch.setitem(images, "28", image("builder"))
    dependency = Project(tmp_path / "dependency", "d")
    dependency.files = {"d.py": ""}
    monkeypatch.setenv("PIP_FIND_LINKS", str(dependency.wheel("py3-none-manylinux_2_34_x86_64").parent))
    project = Project(tmp_path / "project", "plain")
    project.files = {"plain.py": "import os; assert os.confstr('CS_GNU_LIBC_VERSION') != 'glibc 2.28'"}
    wheel = project.wheel(
        "py3-none-manylinux_2_17_x86_64", "Requires-Dist: d\n" * (trouble == "a dependency")
    )
    checkout()
    loaded = config.load(config.DEFAULT_PATH)
    with machines(None, "", SILENT) as places:
        outcome = LaneRunner(loaded, places, SILENT).test(matrix.plan(loaded).lanes[0], "3.11", wheel)
    expected = (0, "test-image-unfit") if trouble == "a dependency" else (1, "import-failed")
    assert (outcome.exit_code, outcome.findings[0].code) == expected


def test_an_image_is_pulled_from_its_registry(checkout, tmp_path):
    """Its only file is no shell, so the container does not start, and the error says that."""
    checkout()
    with serve_registry({"readme": b"no shell here"}) as registry:
        write(tmp_path, {"registries.conf": f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n'})
        variables = {"CONTAINERS_REGISTRIES_CONF": tmp_path / "registries.conf"}
        said = manywheel("run", f"--image={registry}/absent:1", env=variables, expect=3).stderr
        assert "cannot be pulled" in said
        said = manywheel("run", f"--image={registry}/present:1", env=variables, expect=3).stderr
    podman("rmi", f"{registry}/present:1")
    assert f"pulling {registry}/present:1" in said and "did not start" in said


def test_an_image_that_is_given_for_all_builds_skips_those_of_another_processor(checkout):
    image("s390x")
    checkout(targets="{accelerator: cpu, arch: [x86_64, s390x]}")
    rows = manywheel_json("run", f"--image={image('builder')}")["builds"]
    assert [row["result"] for row in rows] == ["passed", "skipped"]
    assert "not linux/s390x" in rows[1]["reason"]


def test_a_foreign_architecture_is_skipped_without_qemu(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "_BINFMT", tmp_path)
    assert "no QEMU registered for s390x" in containers.why_cannot_run("s390x")


def test_preflight_tests_on_an_old_glibc_with_only_a_shell_and_python(tmp_path, project):
    project.extension()
    old = project.repair("-w", "old")
    (wheel,) = Path("old").iterdir()
    (report,) = api.preflight(wheel, image=image("glibc228"), test_command="python -c 'import p.e'")
    assert (report.ok, report.to_json()["system"]["glibc"]) == (True, "2.28"), old
    newer = Project(tmp_path / "newer", "q")
    newer.extension(code="#include <pthread.h>\nvoid *f = pthread_create;")
    newer.repair("-w", tmp_path / "new")
    done = manywheel("preflight", *Path("new").iterdir(), f"--image={image('glibc228')}", expect=3)
    assert "wrong-machine" in done.stderr


@pytest.mark.parametrize(
    ("target", "tag", "expected"),
    [
        ("cpu", "manylinux_2_28", ["manylinux_2_28"]),
        ("cpu", "manylinux_2_5", ["manylinux2014", "manylinux_2_28"]),
        ("cu130", "manylinux_2_24", ["manylinux_2_28"]),
        ("{accelerator: cpu, torch: 2.14}", "manylinux_2_17", ["manylinux_2_28"]),
        ("{accelerator: cpu, plat: manylinux2014}", "manylinux_2_17", ["manylinux2014"]),
        ("{accelerator: cpu, image: mine}", "manylinux_2_17", ["mine"]),
        ("{accelerator: cpu, preflight_image: 'old-{arch}'}", "manylinux_2_17", ["old"]),
        ("{accelerator: cpu, preflight_image: none}", "manylinux_2_17", [""]),
        ("{accelerator: cpu, image: none}", "manylinux_2_17", [""]),
    ],
)
def test_a_wheel_is_tested_on_the_oldest_glibc_that_its_tag_admits(checkout, target, tag, expected):
    checkout(targets=target)
    loaded = config.load(config.DEFAULT_PATH)
    (lane,), wheel = matrix.plan(loaded).lanes, WheelName.parse(f"p-1-py3-none-{tag}_x86_64.whl")
    places = LaneRunner(loaded, None, SILENT).test_places(lane, wheel)
    assert [
        place.image.rpartition("/")[2].partition("x86_64")[0].rstrip("_-") for place in places
    ] == expected
