"""Repair runs check's rules on its result. It refuses what will not load, and warns of other errors."""

import pytest

from manywheel import api
from tests.support import providers
from tests.support.project import ARCH, PYTHON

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


def test_a_whole_folder_can_be_excluded_and_check_says_that_it_cannot_tell(project, tmp_path):
    vendors = project.library("libvendor.so", folder=tmp_path / "vendor")
    project.extension(needs=[vendors, project.library("liba.so")], rpath=f"{vendors.parent}:{project.lib}")
    glob = f"{vendors.parent}/*"
    (report,) = api.repair(project.wheel(), exclude=glob)
    assert [each["name"] for each in report.to_json()["bundled"]] == ["liba.so"]
    assert severities(report) == {"no-licence-text": "note"}
    checked = severities(*api.check(report.output, exclude=glob))
    assert checked == {"unverified-library": "warning", "symbols-not-checked": "note"}
    (project.lib / "liba.so").unlink()
    assert severities(*api.repair(project.wheel(), exclude=glob)) == {"missing-library": "error"}


def test_both_commands_accept_a_damaged_file_that_is_excluded(project):
    project.extension()
    project.files["p/libbad.so"] = project.library("libbad.so").read_bytes()[:200]
    assert not api.repair(project.wheel())[0].ok
    (report,) = api.repair(project.wheel(), exclude="libbad.so")
    assert severities(report) == {"damaged-elf": "warning"}
    assert severities(*api.check(report.output, exclude="libbad.so")) == {"damaged-elf": "warning"}
