"""The pages of docs/guides, followed block by block."""

import html
import re
import shlex
import shutil
import sys
import sysconfig

import pytest
import yaml

from tests.support import guide_projects, providers
from tests.support.guides import Guide, write
from tests.support.inputs import WHEELS, published
from tests.support.loopback_index import serve_indexes
from tests.support.project import ARCH, PYTHON, Installed, members
from tests.support.repository import CUT, Repository, neutral_git
from tests.support.served import serve_folder
from tests.support.sysroots import Sysroot
from tests.support.toolchains import cuda_home
from tests.support.tools import CACHE, REPOSITORY, run, tool

pytestmark = pytest.mark.skipif(ARCH != "x86_64", reason="the guides build on x86_64")

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
GPU_WORDS = r"(?i)\b(gpus?|cuda|rocm|hip|xpu|tpu|ptx|nvidia|torch|accelerators?|devices?|drivers?)\b"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    neutral_git(monkeypatch, tmp_path)
    return Repository.create(tmp_path / "project")


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """The default index is empty: what PyPI would supply comes from the downloaded wheels."""
    with serve_indexes(tmp_path / "indexes") as served:
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", served.publish("default"))
        (tmp_path / "links").mkdir()
        for pattern in ("setuptools-*", "ninja-*", "filelock-*", "nvidia_cuda_runtime-13.0*"):
            (tmp_path / "links" / published(pattern).name).symlink_to(published(pattern))
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
        yield served


def wheels_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.whl")}


def test_torch_extension(tmp_path, repository, indexes):
    for torch, cuda in (("2.13.0", "13.0"), ("2.14.1", "13.0"), ("2.14.1", "13.2"), ("2.15.0", "13.2")):
        wheel = guide_projects.torch_for_building(tmp_path, torch, cuda)
        indexes.publish(f"cu{cuda.replace('.', '')}", wheel)
    guide_projects.torch_extension(repository.path)
    repository.commit()
    user, site = Installed(tmp_path / "user"), tmp_path / "site"
    mirror = f"runtimes: {{torch: {{distributions: {{torch: {{index: '{indexes.url}/{{variant}}'}}}}}}}}"
    with serve_folder(site) as host:
        offline = {
            "3.12": VERSION,
            "\nrunners:": f"\n{mirror}\nrunners:",
            "https://download.pytorch.org/whl": indexes.url,
            "https://wheels.example/whl": host.url,
            "/srv/whl": site,
        }
        toolkits = {
            "CUDA_HOME": cuda_home(),
            "CUDA_PATH": guide_projects.cuda_posing_as("13.2", tmp_path / "cuda"),
        }
        guide = Guide("torch-extension.md", repository.path, offline, **toolkits)
        guide.variables["MANYWHEEL_PYTHON"] = str(guide_projects.python_with_quick_venvs(tmp_path / "quick"))
        guide.follow("Describe the wheels")
        guide.follow("Build and test them")
        guide.follow("Release")
        released = wheels_in(site)
        variants = ["cu130.torch2.13", "cu130.torch2.14", "cu132.torch2.14"]
        assert sorted(name.split("/")[0] for name in released if not name.startswith("test/")) == variants

        ((_, command),) = guide.unread["Install"]
        assert command.strip() in html.unescape((site / "index.html").read_text())
        guide.follow("Install", prefix=["env", f"PIP_PYTHON={user.python}"])
        assert user.run("import fused_saxpy; print(fused_saxpy.answer)").stdout == "14\n"

    guide.shell("sed -i s/0.1.0/0.2.0/ pyproject.toml && git commit -am 'Move on'")
    guide.follow("A new torch ships")
    write(tmp_path, {"bin/gh": f'#!/bin/sh\necho "$@" > {tmp_path}/dispatched\n'})
    guide.variables["PATH"] = f"{tmp_path / 'bin'}:{guide.variables['PATH']}"
    guide.follow("Add it with the workflow")
    before = shutil.copytree(site, tmp_path / "before")
    guide.follow("Or add it by hand")
    by_hand = wheels_in(site)
    (added,) = by_hand.keys() - released.keys()
    assert added.startswith("cu132.torch2.15/")
    assert released.items() <= by_hand.items()
    assert re.search(r"Requires-Dist: torch==2\.15\.\*", str(members(site / added).values()))

    shutil.rmtree(site)
    before.rename(site)
    inputs = dict(re.findall(r"-f (\w+)=(\S+)", (tmp_path / "dispatched").read_text()))
    workflow = yaml.load((repository.path / ".github/workflows/wheels.yml").read_text(), yaml.BaseLoader)
    assert {"version", "only"} == inputs.keys() <= workflow["on"]["workflow_dispatch"]["inputs"].keys()
    flags = shlex.join(f"--{name}={value}" for name, value in inputs.items())
    guide.shell(f"GITHUB_OUTPUT=plan GITHUB_REF=refs/heads/release/0.1 manywheel ci plan {flags}")
    guide.shell('PLAN=$(grep -o "{.*" plan) manywheel ci publish added')
    assert wheels_in(site) == by_hand
    assert not guide.unread


def test_own_ci(tmp_path, repository, indexes):
    machine = tmp_path / "machine"
    rocm, kernel = guide_projects.rocm_toolkit(machine), guide_projects.hip_kernel(machine)
    core, selector = providers.therock(machine)
    classic, therock = rocm / "lib/libamdhip64.so.7", core.lib / "libamdhip64.so.7"
    old = guide_projects.ember(
        machine, "2.13.0+rocm7.2", kernel, classic, f"{PYTHON}-{PYTHON}-manylinux_2_28_x86_64"
    )
    indexes.publish("rocm7.2", old)
    for version, runtime in (("2.14.0+rocm7.2", classic), ("2.14.0+rocm7.14", therock)):
        wheel = guide_projects.ember(machine, version, kernel, runtime)
        repository.write({f"dist/{wheel.name}": wheel.read_bytes()})
    for provider in (core, selector):
        shutil.copy(provider.path, tmp_path / "links")
    repository.commit({"version.txt": "2.14.0a0\n", ".gitignore": "*.whl\n"})
    remote = Repository.create(tmp_path / "remote", "--bare")
    repository.git("remote", "add", "origin", remote.path)
    repository.git("push", "-u", "origin", "main")
    offline = {"https://wheels.example/whl": indexes.url, "/opt/rocm": rocm}
    guide = Guide("own-ci.md", repository.path, offline)

    guide.follow("Check what you have published", expect=1)
    guide.follow("Replace the script")
    linked, bundled = (members(wheel) for wheel in sorted(repository.path.glob("wheelhouse/*")))
    assert {"ember/lib/libamdhip64.so.7", "ember/lib/librccl.so.7"} <= bundled.keys()
    assert {name.rpartition("_")[2] for name in bundled if "rocblas/" in name} == {
        "gfx90a.dat",
        "gfx1030.dat",
    }
    assert not any("amdhip" in name for name in linked)
    assert len(guide.follow("Read the library list").split()) == 23

    shutil.rmtree(machine)
    no_toolkit = [*providers.hiding(*providers.debian_hip()), "env", "PIP_NO_INDEX=1"]
    assert guide.follow("Add a preflight job", no_toolkit, expect=1).count("filelock<3") >= 2
    run(tool("actionlint"), cwd=repository.path)
    workflow = yaml.safe_load((repository.path / ".github/workflows/wheels.yml").read_text())
    action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
    assert workflow["jobs"]["preflight"]["steps"][-1]["with"].keys() <= action["inputs"].keys()

    guide.follow("Fix the metadata without a rebuild", no_toolkit)
    for was, wheel in zip((linked, bundled), sorted(repository.path.glob("fixed/*-2-*.whl")), strict=True):
        now = members(wheel)
        changed = {name.rpartition("/")[2]: now[name] for name in now | was if now.get(name) != was.get(name)}
        assert changed.keys() == {"METADATA", "RECORD", "WHEEL"}
        assert re.findall(rb"filelock.*", changed["METADATA"]) == [b"filelock>=3"]

    guide.follow("Cut the release branch")
    assert sorted(remote.branches()) == CUT
    assert remote.git("diff", "--name-only", "main", "release/2.14").split() == [
        ".github/workflows/wheels.yml",
        "version.txt",
    ]
    assert b"ember-builder:2.14" in remote.show(".github/workflows/wheels.yml")
    assert not guide.unread


def test_cibuildwheel(tmp_path):
    tool("pipx")
    published("hatchling-*")
    offline = {"git+https://git.example/manywheel@v0.4.0": REPOSITORY, "~/sysroots": CACHE / "sysroots"}
    write(tmp_path, {"project/README": ""})
    guide = Guide(
        "cibuildwheel.md",
        tmp_path / "project",
        offline,
        PIP_FIND_LINKS=WHEELS,
        PIPX_HOME=tmp_path / "pipx",
        PIPX_DEFAULT_BACKEND="pip",
    )
    guide.follow("Change one line")
    line = re.search('repair-wheel-command = "(.*)"', (guide.folder / "pyproject.toml").read_text())[1]
    printed = ""
    for arch in ("x86_64", "aarch64", "s390x"):
        sysroot = None if arch == ARCH else Sysroot(arch)
        wheel = guide_projects.cpp_wheel(tmp_path / arch, sysroot)
        image = ["env", f"AUDITWHEEL_PLAT=manylinux_2_28_{arch}"]
        printed += guide.shell(line.format(wheel=wheel, dest_dir="wheelhouse"), image)
        python = f"qemu-{arch} -L {sysroot.path} {sysroot.path}/usr/bin/python3" if sysroot else "python"
        path = f"PYTHONPATH={sysconfig.get_path('purelib')}"
        guide.shell(f"{path} {python} -m auditwheel repair -w theirs {wheel}", image)
        shutil.rmtree(tmp_path / arch)
    assert wheels_in(guide.folder / "wheelhouse").keys() == wheels_in(guide.folder / "theirs").keys()
    printed += guide.follow("Check the wheels") + guide.follow("Import the others")
    assert re.findall(GPU_WORDS, printed) == []
    assert not guide.unread
