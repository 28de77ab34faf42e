"""Repair runs check's rules on its result. It refuses what will not load, and warns of other errors."""

import pytest

from manywheel import api
from tests.support import providers
from tests.support.project import ARCH, PYTHON, misalign
from tests.support.tools import run

UNDEFINED = {"code": "int gone(void);", "value": "gone()"}


def severities(report):
    return {finding.code: finding.severity for finding in report.findings}


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_module_with_an_undefined_symbol_is_refused(project, tmp_path, dry_run):
    project.extension(**UNDEFINED)
    wheel = project.wheel()
    assert "undefined symbol: gone" in project.install(wheel).run("import p.e", expect=1).stderr
    (report,) = api.repair(wheel, dry_run=dry_run)
    assert (report.exit_code, severities(report)) == (1, {"missing-symbol": "error"})
    assert not list(tmp_path.glob("wheelhouse/*"))


def test_the_advised_ignore_lets_it_through_and_so_does_the_config(project, tmp_path):
    project.extension(**UNDEFINED)
    (refused,) = api.repair(project.wheel())
    entry = refused.findings[0].fix.rpartition("--ignore ")[2]
    assert entry == "missing-symbol:p/e.so"
    assert project.repair("--ignore", entry)["codes"] == []
    (tmp_path / "ci").mkdir()
    (tmp_path / "ci/manywheel.yml").write_text(f"project: p\ncheck: {{ignore: ['{entry}']}}\n")
    assert project.repair()["codes"] == []


def test_a_symbol_that_a_bundled_library_lacks_is_seen_under_its_new_name(project):
    project.extension(needs=[project.library("liba.so")])
    project.library("liba.so", code="int other(void) { return 1; }")
    project.library("libb.so").rename(project.lib / "liba.so")
    (report,) = api.repair(project.wheel())
    assert severities(report)["missing-symbol"] == "error"
    assert "p.libs/liba-" in report.findings[-1].cause


def test_an_untrue_platform_tag_is_not_kept(project):
    project.extension(code="#include <sys/random.h>", value="getrandom(0, 0, 0)")
    wheel = project.wheel(f"{PYTHON}-{PYTHON}-manylinux_2_17_{ARCH}")
    (report,) = api.repair(wheel, no_update_tags=True)
    assert (report.exit_code, severities(report)) == (1, {"symbol-too-new": "error"})


def test_a_module_for_another_python_is_refused(project):
    project.extension(f"p/e.cpython-38-{ARCH}-linux-gnu.so")
    (report,) = api.repair(project.wheel())
    assert (report.exit_code, severities(report)) == (1, {"wrong-python": "error"})


def test_an_error_that_does_not_stop_the_load_is_a_warning(project):
    project.extension()
    (report,) = api.repair(project.wheel(metadata="Requires-Python: <3\n"))
    assert (report.exit_code, severities(report)) == (0, {"metadata-mismatch": "warning"})
    assert severities(*api.check(report.output)) == {"metadata-mismatch": "error"}


def test_a_library_that_the_rpath_finds_in_a_requirement_is_left_there(project):
    q = providers.provider(project.root, "q", "1.0", {"q/lib/libq.so.1": {"value": 7}})
    python = providers.environment(project.root, q).python
    project.extension(needs=[q.lib / "libq.so.1"], rpath="$ORIGIN/../q/lib")
    assert severities(*api.repair(project.wheel(), python=python)) == {"missing-library": "error"}
    (report,) = api.repair(project.wheel(metadata="Requires-Dist: q\n"), python=python)
    document = report.to_json()
    assert (report.findings, document["bundled"], document["edited"], document["preloads"]) == (
        (),
        [],
        [],
        [],
    )
    assert project.install(report.output, q.path).value() == 7


def test_a_whole_folder_can_be_excluded_and_repair_says_what_check_needs(project, tmp_path):
    runtime = project.library("libcudart.so.12", folder=tmp_path / "vendor")
    vendors = project.library("libvendor.so", needs=[runtime], folder=tmp_path / "vendor")
    project.extension(needs=[vendors, project.library("liba.so")], rpath=f"{vendors.parent}:{project.lib}")
    glob = f"{vendors.parent}/*"
    (report,) = api.repair(project.wheel(), exclude=glob, local_version="cu130")
    assert [each["name"] for each in report.to_json()["bundled"]] == ["liba.so"]
    (advice,) = (finding.fix for finding in report.findings if finding.severity == "warning")
    assert api.check(report.output, exclude=advice.rpartition("--exclude ")[2])[0].ok
    assert not api.check(report.output, exclude=glob)[0].ok  # or the glob would excuse any missing library
    (project.lib / "liba.so").unlink()
    assert not api.repair(project.wheel(), exclude=glob)[0].ok


@pytest.mark.parametrize("path", ["link/liba.so.1", "real/liba.so.1", "real/liba.so.1.2"])
def test_every_path_of_a_library_excludes_it(project, tmp_path, path):
    library = project.library("liba.so.1", folder=tmp_path / "real")
    project.extension(needs=[library], rpath=str(tmp_path / "link"))
    library.symlink_to(library.rename(library.with_name("liba.so.1.2")))
    (tmp_path / "link").symlink_to("real")
    (report,) = api.repair(project.wheel(), exclude=str(tmp_path / path))
    assert (report.ok, report.to_json()["bundled"]) == (True, [])
    assert "pattern-unmatched" not in severities(report)


def test_a_glob_without_a_slash_never_matches_a_folder(project):
    project.extension(needs=[project.library("liba.so", folder=project.build / "cuda-build")])
    (report,) = api.repair(project.wheel(), exclude=["*cuda*", "/opt/vendor/*"])
    assert [each["name"] for each in report.to_json()["bundled"]] == ["liba.so"]
    assert not api.preflight(project.wheel(), allow="*cuda*", installer="uv")[0].ok


def test_a_plugin_may_need_what_is_bundled_for_another_binary(project):
    mpi = project.library("libmpi9.so.40")
    project.extension(needs=[mpi])
    plugin = "nvshmem_bootstrap_mpi.so.3"
    project.files[f"p/plugins/{plugin}"] = project.library(plugin, needs=[mpi])
    assert api.repair(project.wheel(), keep_name="libmpi9*")[0].ok


def test_a_bundled_library_that_cannot_load_is_refused_without_any_module(project):
    library = project.library("libb.so")
    project.files["p/liba.so"] = project.library("liba.so", needs=[library])
    misalign(library)
    (report,) = api.repair(project.wheel())
    assert (report.exit_code, severities(report)["misaligned-segment"]) == (1, "error")
    assert str(library) in report.findings[-1].cause


def test_a_symbol_that_a_requirement_may_load_is_no_reason_to_refuse(project):
    loads = "import ctypes; ctypes.CDLL(__path__[0] + '/libq.so', ctypes.RTLD_GLOBAL)"
    q = providers.provider(project.root, "q", "1.0", {"q/libq.so": {"value": 7}}, {"q/__init__.py": loads})
    project.files["p/__init__.py"] = "import q"
    project.extension(code="int q_value(void);", value="q_value()")
    wheel = project.wheel(metadata="Requires-Dist: q\n")
    assert severities(*api.repair(wheel)) == {"missing-symbol": "warning"}
    python = providers.environment(project.root, q).python
    (report,) = api.repair(wheel, python=python)
    assert (report.findings, api.check(report.output, python=python)[0].ok) == ((), True)
    assert project.install(report.output, q.path).value() == 7


def test_a_program_need_not_call_the_broken_part_of_a_library(project):
    library = project.library("liba.so", code="int gone(void); int unused(void) { return gone(); }")
    project.program("p-1.data/scripts/tool", "-Wl,--allow-shlib-undefined", needs=[library])
    (report,) = api.repair(project.wheel())
    assert (report.ok, severities(report)["missing-symbol"]) == (True, "warning")
    run(project.install(report.output).python.with_name("tool"))


def test_the_copy_that_the_build_used_beats_a_requirements(project):
    q = providers.provider(project.root, "q", "1.0", {"q/lib/libq.so.1": {"value": 7}})
    python = providers.environment(project.root, q).python
    project.extension(needs=[project.library("libq.so.1", value=3)], rpath=f"{project.lib}:$ORIGIN/../q/lib")
    (report,) = api.repair(project.wheel(metadata="Requires-Dist: q\n"), python=python)
    assert project.install(report.output, q.path).value() == 3


def test_a_provider_is_found_where_the_builds_rpath_leads(project):
    q = providers.provider(project.root, "q", "1.0", {"q/lib/libq.so.1": {}})
    project.extension(needs=[providers.environment(project.root, q).site / "q/lib/libq.so.1"])
    (report,) = api.repair(project.wheel(), provider="q")
    assert (report.ok, report.to_json()["bundled"]) == (True, [])


@pytest.mark.parametrize(("version", "record"), [("1.0-ubuntu1", "q.py,,"), ("1.0", "")])
def test_a_damaged_install_of_a_requirement_is_passed_over(project, version, record):
    environment = providers.environment(project.root)
    (info := environment.site / "q-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: q\nVersion: {version}\n")
    (info / "RECORD").write_text(record)
    project.extension(needs=[project.library("liba.so")], rpath=f"$ORIGIN:{project.lib}")
    assert api.repair(project.wheel(metadata="Requires-Dist: q\n"), python=environment.python)[0].ok


def test_both_commands_accept_a_damaged_file_that_is_excluded(project):
    project.extension()
    project.files["p/libbad.so"] = project.library("libbad.so").read_bytes()[:200]
    assert not api.repair(project.wheel())[0].ok
    (report,) = api.repair(project.wheel(), exclude="libbad.so")
    assert severities(report) == {"damaged-elf": "warning"}
    assert severities(*api.check(report.output, exclude="libbad.so")) == {"damaged-elf": "warning"}
