"""examples/saxpy through a whole release cycle, by the commands that the workflows run."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.act import PYTHON
from tests.support.in_process import call, call_json
from tests.support.inputs import WHEELS
from tests.support.project import Installed
from tests.support.repository import Repository, neutral_git
from tests.support.saxpy import EXAMPLE
from tests.support.served import serve_folder
from tests.support.toolchains import cuda_home, cuda_library_file, cuobjdump
from tests.support.tools import run, tool

BUILD = f"py{PYTHON}-cu130-x86_64"
CONFIG = """\
project: saxpy
install_from: .
python: {python}
targets: {{accelerator: cu130, image: none, cuda_arch: [7.5, 8.0, 9.0, 10.0, 12.0+PTX]}}
build: {{sccache: false}}
publish: {{to: "{folder}", url: "{url}", pypi: cu130}}
"""


class Cycle:
    def __init__(self, folder, url, monkeypatch):
        self.folder, self.url, self.monkeypatch = folder, url, monkeypatch
        self.runs = 0
        self.remote = Repository.create(folder / "remote", "--bare")
        self.maintainer = Repository.create(folder / "maintainer")
        litter = shutil.ignore_patterns("build", "*.egg-info")
        shutil.copytree(EXAMPLE, self.maintainer.path, dirs_exist_ok=True, ignore=litter)
        config = CONFIG.format(python=PYTHON, folder=folder / "index", url=url)
        self.maintainer.write({"ci/manywheel.yml": config, "version.txt": "1.0.0a0\n"})
        self.maintainer.commit_workflows()
        self.maintainer.git("remote", "add", "origin", self.remote.path)
        self.maintainer.git("push", "-q", "origin", "main")

    def tag(self, name):
        self.maintainer.git("tag", name)
        self.maintainer.git("push", "-q", "origin", "HEAD", name)
        return self.run("push", f"refs/tags/{name}")

    def run(self, event, ref):
        """Run the workflows' commands in a fresh clone of the remote, and return that clone."""
        self.runs += 1
        clone = self.remote.clone(self.folder / f"run{self.runs}", "--branch", ref.split("/", 2)[2]).path
        with self.monkeypatch.context() as patch:
            patch.chdir(clone)
            github = {"EVENT_NAME": event, "REF": ref, "RUN_NUMBER": self.runs, "OUTPUT": clone / "output"}
            patch.setattr(os, "environ", {**os.environ, **{f"GITHUB_{k}": str(v) for k, v in github.items()}})
            call("workflows", "--check")
            call("ci", "plan")
            plan = os.environ["PLAN"] = Path("output").read_text().removeprefix("plan=")
            os.environ["MANYWHEEL_VERSION"] = json.loads(plan)["version"]
            os.environ["MANYWHEEL_BUILD_TAG"] = json.loads(plan)["build_tag"]
            if json.loads(plan)["lanes"]:
                built = call_json("build", BUILD, "--no-isolation", "--python", sys.executable)["wheel"]
                call("repair", built, "--build", BUILD)
            call("ci", "publish", "wheelhouse")
        return clone

    def installs(self, index, *flags):
        """What pip and uv both get: the version, the marker of the commit, and whether it has PTX."""
        results = set()
        for name in ("pip", "uv"):
            user = Installed(self.folder / f"{name}{self.runs}{index.replace('/', '-')}")
            installer = [sys.executable, "-m", "pip", "--python", user.python, "install", "--no-cache-dir"]
            if name == "uv":
                installer = [tool("uv"), "pip", "install", "--python", user.python]
            online = {k: v for k, v in os.environ.items() if k not in ("PIP_NO_INDEX", "UV_OFFLINE")}
            run(*installer, "saxpy", *flags, "--index-url", f"{self.url}/{index}", "-f", WHEELS, env=online)
            code = "import saxpy, importlib.metadata as m; print(m.version('saxpy'), hasattr(saxpy, 'FIXED'))"
            (extension,) = user.site.glob("saxpy/*.so")
            has_ptx = ".ptx" in run(cuobjdump(), "--list-ptx", extension).stdout
            results.add((*user.run(code).stdout.split(), has_ptx))
        (result,) = results
        return result


@pytest.fixture
def cycle(tmp_path, monkeypatch):
    neutral_git(monkeypatch, tmp_path)
    cuda_library_file()  # the example links the runtime
    monkeypatch.setenv("CUDA_HOME", str(cuda_home()))
    with serve_folder(tmp_path / "index") as host:
        yield Cycle(tmp_path, host.url, monkeypatch)


def dev_version(base, clone):
    version = json.loads((clone / "output").read_text().splitlines()[0].removeprefix("plan="))["version"]
    assert version.startswith(f"{base}.dev")
    return f"{version}+cu130"


def test_nightly_cut_two_candidates_promotion_and_the_next_nightly(cycle, monkeypatch):
    maintainer, index = cycle.maintainer, cycle.folder / "index"
    nightly = cycle.run("schedule", "refs/heads/main")
    assert cycle.installs("nightly/cu130", "--pre") == (dev_version("1.0.0", nightly), "False", True)

    monkeypatch.chdir(maintainer.path)
    call("release", "cut", "1.0", "--push")
    assert list(cycle.remote.branches()) == ["bump/1.1", "orig/release/1.0", "release/1.0"]
    maintainer.git("switch", "-q", "release/1.0")
    cycle.tag("v1.0.0-rc1")
    assert cycle.installs("test/cu130") == ("1.0.0+cu130", "False", False)

    maintainer.commit({"saxpy/__init__.py": Path("saxpy/__init__.py").read_text() + "FIXED = True\n"})
    cycle.tag("v1.0.0-rc2")
    assert cycle.installs("test/cu130") == ("1.0.0+cu130", "True", False)
    assert not (index / "cu130").exists()

    assert "not number 3" in call("release", "promote", "1.0.0", "--candidate=3", expect=1).stderr
    final = cycle.tag("v1.0.0")
    assert cycle.installs("cu130") == ("1.0.0+cu130", "True", False)
    (released,) = index.glob("cu130/saxpy/*.whl")
    assert released.name.startswith("saxpy-1.0.0+cu130-2-")
    assert released.read_bytes() == (index / "test/cu130/saxpy" / released.name).read_bytes()
    (for_pypi,) = final.glob("pypi/saxpy-1.0.0-cp3*.whl")
    call("check", for_pypi)

    maintainer.git("push", "-q", "origin", "bump/1.1:main")
    nightly = cycle.run("schedule", "refs/heads/main")
    assert cycle.installs("nightly/cu130", "--pre") == (dev_version("1.1.0", nightly), "False", True)
