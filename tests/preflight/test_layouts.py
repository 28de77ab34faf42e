"""--installed and --split-sites."""

import pytest

from tests.support import providers
from tests.support.preflight import preflight
from tests.support.project import Installed
from tests.support.tools import manywheel, run, tool


def snapshot(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


def test_installed_takes_a_name_or_a_wheel_and_writes_nothing(project):
    project.extension()
    project.files["p/lazy.py"] = ""
    wheel = project.wheel()
    installed = project.install(wheel)
    script = project.root / "use.py"
    script.write_text(
        "import subprocess, sys, p\nsubprocess.check_call([sys.executable, '-c', 'import p.lazy'])"
    )
    before = snapshot(installed.folder)
    for given in ("P", "p>=1", wheel):
        report = preflight(
            given, "--installed", "--python", installed.python, "--split-sites", "--smoke", script
        )
        assert (report["origins"]["e.so"], report["checks"], report["codes"]) == (
            "wheel",
            {"use.py": "passed"},
            [],
        )
    assert snapshot(installed.folder) == before


def test_installed_refuses_to_test_something_else(project):
    installed = project.install(project.wheel())

    def refusal(given, expect=3):
        return preflight(given, "--installed", "--python", installed.python, expect=expect)["causes"]

    assert refusal("q")["not-installed"].startswith("q is not installed for")
    assert refusal("p==2") == {"not-installed": "the installed p is version 1"}
    assert list(refusal("dist/", expect=2)) == ["usage"]
    project.files["p/__init__.py"] = "changed = True"
    assert refusal(project.wheel())["not-installed"].endswith("another build: p/__init__.py differs")
    (installed.site / "p-1.dist-info/RECORD").unlink()
    assert list(refusal("p")) == ["no-record"]
    assert "--from-index" in manywheel("preflight", "p", "--installed", "--from-index", "x", expect=2).stderr


def test_an_editable_install_is_not_a_wheel(tmp_path):
    (tmp_path / "source/p").mkdir(parents=True)
    (tmp_path / "source/p/__init__.py").touch()
    (tmp_path / "source/pyproject.toml").write_text("[project]\nname = 'p'\nversion = '1'")
    installed = Installed(tmp_path / "env")
    run(tool("pip"), "install", "--no-build-isolation", "--target", installed.site, "-e", "source")
    assert preflight("p", "--installed", "--python", installed.python, expect=3)["codes"] == [
        "editable-install"
    ]


def test_files_that_are_links_into_a_cache_are_the_wheels_own(project, monkeypatch):
    project.extension(needs=[project.library("liba.so")])
    wheel = project.repair("--keep-name", "*")["path"]
    monkeypatch.delenv("UV_NO_CACHE")
    monkeypatch.setenv("UV_CACHE_DIR", str(project.root / "cache"))
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    report = preflight("p", "--installed", "--python", project.install(wheel).python)
    own = [library["path"] for library in report["libraries"] if library["origin"] == "wheel"]
    assert (own, report["codes"]) == (["p.libs/liba.so", "p/e.so"], ["symlinked-install"])


@pytest.mark.parametrize("installed", [False, True])
def test_split_sites_need_the_preload_that_repair_writes(project, installed):
    provider = providers.provider(project.root, "q", "1", {"q/libq.so.1": {}})

    def split(wheel, expect):
        if installed:
            flags = ["--installed", "--python", Installed(project.root / "env", provider.path, wheel).python]
        else:
            flags = ["--no-index", "-f", provider.path.parent]
        return preflight(wheel, "--split-sites", *flags, expect=expect)

    project.extension(needs=[provider.lib / "libq.so.1"], rpath="$ORIGIN/../q")
    report = split(project.wheel(metadata="Requires-Dist: q\n"), expect=1)
    results = [(run["split_sites"], run["passed"]) for run in report["imports"] if run["module"] == "p.e"]
    assert results == [(False, True), (True, False)]
    assert "libq.so.1: cannot open" in report["causes"]["split-sites-failed"]

    environment = providers.environment(project.root, provider)
    repaired = project.repair("--provider", "q", "--python", environment.python)["path"]
    assert split(repaired, expect=0)["findings"] == []
