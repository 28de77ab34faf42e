"""What gets into the fresh environment, whatever the user's settings."""

import sys

import pytest

from manywheel.environments.pythons import Interpreter
from manywheel.preflight.wheel_info import WheelInfo, required_siblings
from tests.support.preflight import preflight
from tests.support.project import ARCH, Project
from tests.support.tools import manywheel_json


@pytest.fixture
def needs_q(project):
    project.files["p/__init__.py"] = "import q"
    return project.wheel(metadata="Requires-Dist: q\n"), Project(project.root, "q").wheel()


def test_pips_settings_say_where_from_but_not_where_to(needs_q, tmp_path):
    wheel, dependency = needs_q
    elsewhere = tmp_path / "elsewhere"
    (tmp_path / "pip.conf").write_text(
        f"[global]\ntarget = {elsewhere}\nuser = yes\nno-deps = yes\n"
        f"[install]\nroot = {elsewhere}\nprefix = {elsewhere}\nfind_links =\n  {dependency.parent}\n"
    )
    env = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "PIP_NO_DEPENDENCIES": 1, "PIP_DRY_RUN": 1}
    assert preflight(wheel, "--installer", "pip", env=env)["findings"] == []
    assert not elsewhere.exists()


def test_uvs_settings_cannot_give_a_false_result(needs_q, tmp_path, monkeypatch):
    wheel, dependency = needs_q
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(dependency.parent))  # passed on to uv, since PIP_NO_INDEX is set
    (tmp_path / "uv.toml").write_text("[pip]\nno-deps = true")
    assert preflight(wheel)["findings"] == []
    (tmp_path / "uv.toml").write_text("[pip]\ntarget = 'elsewhere'")
    assert "outside the fresh environment" in preflight(wheel, expect=2)["causes"]["usage"]


def test_an_abi3_wheel_for_a_newer_python_is_not_blamed_on_the_machine(project):
    wheel = project.wheel(tag=f"cp339-abi3-linux_{ARCH}")
    assert preflight(wheel, expect=3)["causes"]["wrong-python"].startswith("is for Python 3.39")


def test_an_unmet_requires_python_is_not_tested(project):
    report = preflight(project.wheel(metadata="Requires-Python: >=3.99\n"), expect=3)
    assert report["causes"]["wrong-python"].startswith("requires Python >=3.99, and ")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_wheels_of_one_call_meet_each_others_requirements(needs_q, tmp_path, installer):
    wheel, dependency = needs_q
    newer = Project(tmp_path / "links", "q", "2")
    newer.root.mkdir()
    newer.files["q/__init__.py"] = "raise SystemExit('not the wheel that was given')"
    (tmp_path / "a b").mkdir()
    flags = ["--installer", installer, "-f", newer.wheel().parent]
    reports = manywheel_json("preflight", wheel, dependency, *flags, env={"TMPDIR": tmp_path / "a b"})[
        "wheels"
    ]
    causes = [[finding["cause"] for finding in report["findings"]] for report in reports]
    assert causes == [[f"installed with {dependency.name}, given in the same command"], []]


def test_the_sibling_is_one_that_fits_the_variant_and_the_interpreter(tmp_path):
    wheel = Project(tmp_path, version="1+cu130").wheel(metadata="Requires-Dist: Q==1\n")
    q = Project(tmp_path, "q", "1+cu130")
    fitting = [q.wheel(metadata="Requires-Dist: r\nRequires-Dist: p\n"), Project(tmp_path, "r").wheel()]
    others = [Project(tmp_path, "q", version).wheel() for version in ("1", "1+cu126", "2+cu130")]
    others += map(q.wheel, [f"cp399-abi3-linux_{ARCH}", "py3-none-linux_riscv64"])
    others += [tmp_path / "r-1-py3-none-any.whl", Project(tmp_path, "unneeded").wheel(), wheel]
    chosen = required_siblings(WheelInfo.of_file(wheel), others + fitting, Interpreter.ask(sys.executable))
    assert list(chosen) == fitting
