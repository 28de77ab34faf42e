"""Several preflights download and unpack NVIDIA's libraries once, and each still gets a clean environment."""

import platform
import sys

import pytest
from packaging.requirements import Requirement

from ci.fetch_inputs import ALONE
from manywheel.deps.shared_packages import SharedPackages
from manywheel.environments.pythons import Interpreter
from manywheel.environments.venv import PackageSources, Venv
from tests.support.inputs import WHEELS, published
from tests.support.kernels import path_with
from tests.support.loopback_index import serve_indexes
from tests.support.project import ARCH, Project
from tests.support.tools import manywheel_json, run

# It reports which file it got, and can then spoil that file.
REPORT = """python -c '
import glob, os, site
for path in glob.glob(site.getsitepackages()[0] + "/nvidia*"): print(os.path.basename(path))
for path in glob.glob(site.getsitepackages()[0] + "/nvidia/cu13/lib/libcudart.so.13"):
    print(os.stat(path).st_ino, os.stat(path).st_size)
    {}
' > {}"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    with serve_indexes(tmp_path / "served") as served:
        monkeypatch.setenv("PIP_NO_INDEX", "0")
        monkeypatch.setenv("PIP_INDEX_URL", served.publish("simple", published("nvidia_cuda_runtime-13.0*")))
        served.downloads = lambda: [path.split("-")[-4] for path in served.requested if path.endswith(".whl")]
        yield served


def wheel_requiring(folder, requirement, name="p"):
    project = Project(folder, name)
    project.files = {f"{name}/__init__.py": ""}
    return project.wheel(
        f"py3-none-manylinux_2_17_{ARCH}", f"Requires-Dist: {requirement}\n" if requirement else ""
    )


def installed(folder, requirement="nvidia-cuda-runtime", python=sys.executable, then=""):
    command = REPORT.format(then, folder / "report")
    flags = ("--share-packages=shared", f"--python={python}", f"--test-command={command}")
    manywheel_json("preflight", wheel_requiring(folder, requirement), *flags)
    return sorted((folder / "report").read_text().splitlines())


def test_each_python_gets_the_same_files(index, tmp_path):
    path_with(tmp_path / "bin", "3.10", "3.13t")
    first, *others = (
        installed(tmp_path, python=python) for python in (sys.executable, *tmp_path.glob("bin/*"))
    )
    assert (others, len(first), len(index.downloads())) == ([first, first], 3, 1)


def test_one_command_shares_them_by_itself(index, tmp_path):
    manywheel_json("preflight", *(wheel_requiring(tmp_path, "nvidia-cuda-runtime", name) for name in "pq"))
    assert len(index.downloads()) == 1


def test_an_environment_gets_only_what_a_first_install_would(index, tmp_path):
    old = installed(tmp_path)
    assert installed(tmp_path, "") == []
    assert installed(tmp_path, "nvidia-cuda-runtime; python_version < '3'") == []
    index.publish("simple", published("nvidia_cuda_runtime-13.2*", WHEELS / ALONE))
    assert [name[:24] for name in installed(tmp_path) if "-" in name] == ["nvidia_cuda_runtime-13.2"]
    assert installed(tmp_path, "nvidia-cuda-runtime<13.1")[1:] == old[1:]


def test_what_one_test_does_to_a_library_does_not_reach_the_next(index, tmp_path):
    size = installed(tmp_path, then='open(path, "a").write("spoiled")')[0].split()[1]
    assert (installed(tmp_path)[0].split()[1], len(index.downloads())) == (size, 2)


def test_a_marker_on_the_patch_version_is_read_as_pip_reads_it(index, tmp_path):
    requirement = f"nvidia-cuda-runtime; python_full_version == '{platform.python_version()}'"
    assert installed(tmp_path) == installed(tmp_path, requirement)


def test_a_later_install_does_not_upgrade_what_an_earlier_one_chose(index, tmp_path):
    def publish(name, version, metadata=""):
        index.publish(
            "simple", Project(tmp_path, name, version).wheel("py3-none-any", metadata, purelib=True)
        )

    publish("base", "1")
    publish("base", "2")
    publish("helper", "1", "Requires-Dist: base\nRequires-Dist: nvidia-cuda-runtime\n")
    venvs = [
        Venv(Interpreter.ask(sys.executable), tmp_path / name, has_pip=True) for name in ("first", "next")
    ]
    for venv in venvs:
        venv.create()
        for wanted in ("base==1", "helper"):
            with SharedPackages(tmp_path / "shared", "").installing(venv, [Requirement(wanted)]) as flags:
                run(*venv.install_command([wanted], PackageSources(), *flags))
        assert [path.name for path in venv.folder.glob("lib/*/*/base-*")] == ["base-1.dist-info"]
    assert sum("nvidia" in path and ".whl" in path for path in index.requested) == 1


def test_a_file_in_place_of_the_folder_is_a_usage_error(tmp_path):
    (tmp_path / "shared").touch()
    report = manywheel_json("preflight", wheel_requiring(tmp_path, ""), "--share-packages=shared", expect=2)
    assert "--share-packages needs a folder" in str(report)
