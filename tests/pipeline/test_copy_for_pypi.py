"""`run` and the workflows test a release's wheel again, as PyPI's users will get it."""

import json
import sys
from pathlib import Path

import pytest

from tests.release.index.hosted import wheel
from tests.support.loopback_index import serve_indexes
from tests.support.project import ARCH, Project
from tests.support.tools import manywheel

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
TAG = "cp{0}-cp{0}-manylinux_2_17_{1}".format(PYTHON.replace(".", ""), ARCH)


@pytest.fixture
def others(tmp_path):
    with serve_indexes(tmp_path / "indexes") as served:
        yield served


def run_test_job(
    others, pypi, version="1", source="import torch", metadata="Requires-Dist: torch\n", expect=0, **more
):
    torch = {"distributions": {"torch": {"index": others.url + "/{variant}"}}}
    config = {"project": "p", "python": PYTHON, "targets": {"accelerator": "cpu", "arch": ARCH}}
    Path("m.yml").write_text(
        json.dumps(config | {"runtimes": {"torch": torch}, "publish": {"pypi": pypi}} | more)
    )
    project = Project(Path.cwd(), version=f"{version}+cpu")
    project.files["p/__init__.py"] = source
    project.wheel(TAG, metadata)
    variables = {"MANYWHEEL_VERSION": version, "PIP_NO_INDEX": "0", "PIP_INDEX_URL": f"{others.url}/pypi"}
    variables["PIP_EXTRA_INDEX_URL"] = f"{others.url}/extra"
    job = f"py{PYTHON}-cpu-{ARCH}"
    return manywheel("ci", "--config=m.yml", "test", job, "dist", "--here", env=variables, expect=expect)


def test_the_wheel_for_pypi_gets_its_dependencies_from_pypi_alone(others):
    others.publish("cpu", wheel("2.14.0+cpu", name="torch"))
    others.publish("extra", wheel("2.14.0", name="torch"))
    assert "require only what PyPI has" in run_test_job(others, "cpu", expect=1).stderr
    others.publish("pypi", wheel("2.14.0", name="torch"))
    assert run_test_job(others, "cpu").stdout.count("preflight passed") == 2


def test_a_nightly_is_tested_once(others):
    others.publish("cpu", wheel("2.14.0+cpu", name="torch"))
    assert run_test_job(others, "cpu", version="1.dev1").stdout.count("preflight passed") == 1


def test_a_variant_under_its_own_name_is_tested_under_it_with_its_own_torch(others):
    others.publish("cpu", wheel("2.14.0+cpu", name="torch"))
    source = "import torch; assert torch.BUILT == '2.14.0+cpu'"
    assert "p_cpu-1-" in run_test_job(others, {"cpu": "p-cpu"}, source=source).stdout
    source = "import importlib.metadata; importlib.metadata.version('p')"
    assert "PackageNotFoundError" in run_test_job(others, {"cpu": "p-cpu"}, source=source, expect=1).stderr


def test_the_projects_tests_run_on_the_copy_too_and_their_requirements_may_be_private(others):
    others.publish("cpu", wheel("2.14.0+cpu", name="torch"))
    others.publish("pypi", wheel("2.14.0", name="torch"))
    others.publish("extra", wheel("1", name="helper"))
    test = {
        "requires": "helper",
        "command": """python -c "import helper, torch; assert '+' in torch.BUILT" """,
    }
    done = run_test_job(others, "cpu", expect=1, test=test)
    assert done.stdout.count("preflight passed") == 1 and "AssertionError" in done.stderr
