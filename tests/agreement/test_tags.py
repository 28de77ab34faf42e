"""Small inputs on which the commands must agree about a tag."""

import json
import re

import pytest

from manywheel import api
from tests.agreement.reports import errors, repaired_and_checked
from tests.support.in_process import call
from tests.support.mock_server import MockServer, Reply
from tests.support.project import ARCH, PYTHON, dynamic
from tests.support.repository import FILES, Repository, neutral_git

GETENTROPY = "#include <unistd.h>\nint needs_glibc_2_25(void) { return getentropy(0, 0); }"
GETTID = "int gettid(void); int needs_glibc_2_30(void) { return gettid(); }"


def test_check_promises_no_tag_that_repair_will_not_give(project):
    project.extension(needs=[project.library("libnew.so.1", code=GETTID)])
    (checked,), (repaired,) = api.check(project.wheel()), api.repair(project.wheel())
    (finding,) = (finding for finding in checked.findings if finding.code == "unportable-tag")
    advice = f"{finding.cause} {finding.fix}"
    named = set(re.findall(rf"manylinux_\d+_\d+_{ARCH}", advice))
    assert repaired.ok
    assert named <= set(repaired.to_json()["platforms"]) or "at best" in advice


@pytest.fixture
def musl_module(project):
    """Build an extension module in which only the file name shows that it is for musl."""
    module = project.extension(f"p/e.cpython-312-{ARCH}-linux-musl.so", "-nostdlib")
    assert dynamic(module, "NEEDED") == []


def test_repair_tags_a_musl_module_that_needs_nothing_musllinux(project, musl_module):
    repaired = repaired_and_checked(project.wheel(f"cp312-cp312-linux_{ARCH}"))
    assert {tag.partition("_")[0] for tag in repaired.to_json()["platforms"]} == {"musllinux"}


def test_check_fails_a_manylinux_tag_on_a_musl_module(project, musl_module):
    (checked,) = api.check(project.wheel(f"cp312-cp312-manylinux1_{ARCH}"))
    assert checked.exit_code == 1
    assert errors(checked) <= {"wrong-architecture", "wrong-python"}


def test_check_holds_a_tag_without_a_policy_of_its_own_to_its_glibc(project):
    tag = f"{PYTHON}-{PYTHON}-manylinux_2_25_{ARCH}"
    project.extension(code=GETENTROPY)
    assert errors(*api.check(project.wheel(tag))) == set()
    project.extension(code=GETTID)
    assert errors(*api.check(project.wheel(tag))) == {"symbol-too-new"}


def test_repair_holds_a_tag_without_a_policy_of_its_own_to_its_glibc(project):
    plat = f"manylinux_2_25_{ARCH}"
    project.extension(code=GETENTROPY)
    call("repair", project.wheel(), "--plat", plat, "--dry-run")
    assert repaired_and_checked(project.wheel(), plat=plat, only_plat=True).to_json()["platforms"] == [plat]
    project.extension(code=GETTID)
    assert errors(*api.repair(project.wheel(), plat=plat)) == {"symbol-too-new"}


@pytest.mark.parametrize(
    ("python", "pinned"),
    [
        ("3.10", "2.14.0"),
        ("3.12", "2.14.1"),
        ("3.13", "2.14.1"),
    ],
)
def test_a_cut_pins_an_abi3_wheel_only_from_its_python_on(tmp_path, monkeypatch, python, pinned):
    neutral_git(monkeypatch, tmp_path)
    repository = Repository.create(tmp_path / "repository")
    monkeypatch.chdir(repository.path)
    wheels = ("2.14.0-cp310-abi3", "2.14.1-cp312-abi3")
    page = "".join(f'<a href="torch-{wheel}-manylinux_2_28_x86_64.whl">x</a>' for wheel in wheels).encode()
    with MockServer() as index:
        index.route("GET", "/cpu/torch/", lambda _: Reply(200, page, {"Content-Type": "text/html"}))
        config = {
            "project": "p",
            "install_from": ".",
            "python": [python],
            "torch": "2.14",
            "targets": [{"accelerator": "cpu", "image": "none"}],
            "runtimes": {"torch": {"distributions": {"torch": {"index": f"{index.url}/{{variant}}"}}}},
        }
        repository.commit({**FILES, "ci/manywheel.yml": json.dumps(config)})
        call("release", "cut", "2.14", "--resolve")
    pins = json.loads(repository.show("ci/manywheel.pins.json"))
    assert list(pins["requirements"].values()) == [[f"torch=={pinned}"]]
