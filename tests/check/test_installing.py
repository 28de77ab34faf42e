"""What pip or uv refuses or mangles. Each fault is first shown with the real installers."""

import sys
from pathlib import Path

import pytest
from packaging import tags

from corpus.survey import COUNTERPARTS
from tests.support.archives import pip_install, rezipped, uv_install
from tests.support.project import ARCH, PYTHON, members
from tests.support.tools import manywheel, run

ANY = "py3-none-any"
INFO = "p-1.dist-info"
PURE = "--allow-pure-python-wheel"


def installs(wheel):
    """Return the files that each installer puts into site-packages, or None for one that refuses."""
    return [install(wheel) for install in (pip_install, uv_install)]


def test_a_sound_wheel_installs_alike_and_is_silent(project, check):
    project.files |= {"p/é.txt": "", "p/cli.py": "def main(): pass", "p-1.data/purelib/p/more.py": ""}
    project.files[f"{INFO}/entry_points.txt"] = (
        "[console_scripts]\r\n  go = p.cli:main [x]\r\n\r\n[other]\na = b"
    )
    wheel = project.wheel(ANY, "Author: Zoë\n")
    assert installs(wheel) == [["p/__init__.py", "p/cli.py", "p/more.py", "p/é.txt"]] * 2
    assert check(wheel=wheel)["seen"] == []


@pytest.mark.parametrize("file", ["METADATA", "WHEEL", "entry_points.txt"])
def test_a_byte_order_mark_is_an_error_that_repair_mends(project, check, file):
    project.files[f"{INFO}/entry_points.txt"] = "[console_scripts]\ngo = p:main\n"
    wheel = rezipped(project.wheel(ANY), {f"{INFO}/{file}": lambda text: b"\xef\xbb\xbf" + text})
    assert None in installs(wheel) or not Path("by-pip/bin/go").exists()
    assert check(wheel=wheel)["seen"] == [f"error bad-encoding {INFO}/{file}"]
    repaired = project.repair(PURE, wheel=wheel)["path"]
    assert (check(wheel=repaired)["seen"], installs(repaired)) == ([], [["p/__init__.py"]] * 2)
    assert Path("by-pip/bin/go").exists()


def test_metadata_in_latin_1_is_an_error_and_repair_refuses_to_guess(project, check):
    wheel = rezipped(project.wheel(ANY), {f"{INFO}/METADATA": lambda text: text + b"Author: Zo\xeb\n"})
    assert None in installs(wheel)
    report = check(wheel=wheel)
    assert report["seen"] == [f"error bad-encoding {INFO}/METADATA"]
    assert "line 4" in report["text"]
    assert project.repair(PURE, wheel=wheel, expect=1)["codes"] == ["bad-encoding"]


def test_members_with_a_leading_dot_folder_are_one_error_that_repair_mends(project, check):
    wheel = rezipped(project.wheel(ANY), rename=lambda name: f"./{name}")
    assert None in installs(wheel)
    (finding,) = check(wheel=wheel)["findings"]
    assert (finding["severity"], finding["code"], len(finding["also"])) == ("error", "zip-structure", 3)
    repaired = project.repair(PURE, wheel=wheel)["path"]
    assert (check(wheel=repaired)["seen"], installs(repaired)) == ([], [["p/__init__.py"]] * 2)


def test_a_utf8_name_without_its_flag_is_an_error_that_repair_mends(project, check):
    project.files["p/é.txt"] = ""
    wheel = project.wheel(ANY)
    data = bytearray(wheel.read_bytes())
    local, central = (at for at in range(len(data)) if data.startswith("p/é.txt".encode(), at))
    data[local - 30 + 7] = data[central - 46 + 9] = 0  # the high byte of the flags, as `zip -r` leaves it
    wheel.write_bytes(data)
    assert "p/é.txt" not in pip_install(wheel)
    assert check(wheel=wheel)["seen"] == ["error zip-structure p/é.txt"]
    repaired = project.repair(PURE, wheel=wheel)["path"]
    assert (check(wheel=repaired)["seen"], installs(repaired)) == ([], [["p/__init__.py", "p/é.txt"]] * 2)


def test_a_zip_version_that_python_cannot_read_is_an_error_that_repair_mends(project, check):
    wheel = project.wheel(ANY)
    data = bytearray(wheel.read_bytes())
    data[data.rindex(b"p/__init__.py") - 46 + 6] = 99  # the version that is needed to extract it
    wheel.write_bytes(data)
    assert pip_install(wheel) is None
    assert check(wheel=wheel)["seen"] == ["error zip-structure p/__init__.py"]
    assert pip_install(project.repair(PURE, wheel=wheel)["path"]) == ["p/__init__.py"]


def test_backslashes_for_slashes_are_an_error(project, check):
    project.files = {"p\\__init__.py": ""}
    assert "p/__init__.py" not in pip_install(project.wheel(ANY))
    assert "error bad-member-name p\\__init__.py" in check(tag=ANY)["seen"]


def test_a_data_folder_of_another_name_is_an_error_that_repair_mends(project, check):
    project.files["p-0.data/purelib/p/more.py"] = ""
    by_pip, by_uv = installs(project.wheel(ANY))
    assert by_pip != by_uv
    assert check(tag=ANY)["seen"] == ["error bad-member-name p-0.data/purelib/p/more.py"]
    repaired = project.repair(PURE, wheel=project.wheel(ANY))["path"]
    assert (check(wheel=repaired)["seen"], installs(repaired)) == ([], [by_pip] * 2)


def supported_by_anything(tag):
    """Ask packaging, which pip asks, about every CPython on the newest system of each kind."""
    x86 = [f"manylinux_2_{minor}_x86_64" for minor in range(5, 40)]
    arm = [f"manylinux_2_{minor}_aarch64" for minor in range(17, 40)]
    platforms = [*x86, *arm, "win_amd64", *tags.mac_platforms((15, 0), "arm64")]
    supported = set()
    for minor in range(7, 16):
        for abi in [f"cp3{minor}m"] if minor < 8 else [f"cp3{minor}{flags}" for flags in ("", "d", "t")]:
            supported.update(tags.cpython_tags((3, minor), [abi], platforms))
            supported.update(tags.compatible_tags((3, minor), f"cp3{minor}", platforms))
    return not supported.isdisjoint(tags.parse_tag(tag))


@pytest.mark.parametrize(
    ("tag", "is_supported"),
    [
        ("cp311-cp312-manylinux_2_28_x86_64", False),
        ("cp314t-cp314t-manylinux_2_28_x86_64", False),
        ("cp312-cp312m-win_amd64", False),
        ("py3-abi3-manylinux_2_28_x86_64", False),
        ("py3-cp311-manylinux_2_28_x86_64", False),
        ("cp311-cp311-any", False),
        ("cp311-cp311-manylinux_2_5_aarch64", False),
        ("cp311-cp311-macosx_11_2_arm64", False),
        ("cp314-cp314t-manylinux_2_28_x86_64", True),
        ("cp37-cp37m-manylinux_2_5_x86_64", True),
        ("cp311-cp311d-manylinux_2_28_x86_64", True),
        ("cp39-abi3-macosx_11_0_arm64", True),
        ("py2.py3-none-any", True),
        ("cp311-none-any", True),
        ("cp311-cp311-manylinux_2_17_aarch64.manylinux_2_5_aarch64", True),
    ],
)
def test_a_tag_that_no_interpreter_supports_is_an_error(check, tag, is_supported):
    assert supported_by_anything(tag) == is_supported
    assert check(tag=tag)["seen"] == ([] if is_supported else ["error bad-tag"])


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("[console_scripts]\ngo = p.cli", "is not MODULE:FUNCTION"),
        ("[console_scripts]\nsub/go = p:main", "is a path"),
        ("go = p:main", "cannot be parsed"),
    ],
)
def test_entry_points_that_an_installer_refuses_are_an_error(project, check, lines, said):
    project.files |= {f"{INFO}/entry_points.txt": lines, "p/cli.py": ""}
    assert None in installs(project.wheel(ANY)) or not Path("by-pip/bin/go").exists()
    report = check(tag=ANY)
    assert (report["seen"], said in report["text"]) == (
        [f"error bad-entry-point {INFO}/entry_points.txt"],
        True,
    )


def test_a_command_whose_module_is_missing_is_an_error_unless_a_requirement_may_have_it(project, check):
    project.files[f"{INFO}/entry_points.txt"] = "[console_scripts]\ngo = p.cli:main"
    installed = project.install(project.wheel(ANY))
    assert "No module named 'p.cli'" in run(installed.folder / "bin/go", expect=1).stderr
    for metadata in ("", "Requires-Dist: other\n"):
        assert check(tag=ANY, metadata=metadata)["seen"] == [f"error bad-entry-point {INFO}/entry_points.txt"]
    project.files[f"{INFO}/entry_points.txt"] = "[console_scripts]\ngo = other.cli:main\nzip = zipfile:main"
    assert check(tag=ANY, metadata="Requires-Dist: other\n")["seen"] == []
    assert "the wheel has no other.cli" in check(tag=ANY)["text"]


@pytest.mark.parametrize(
    ("header", "mode", "code"),
    [
        ("#!/opt/python/cp311-cp311/bin/python", 0o755, "script-header"),
        ("#!/bin/sh", 0o644, "not-executable"),
    ],
)
def test_a_script_that_does_not_start_is_a_warning_and_repair_mends_it(project, check, header, mode, code):
    Path("go").write_text(f"{header}\n# nothing\n")
    Path("go").chmod(mode)
    project.files["p-1.data/scripts/go"] = Path("go")
    pip_install(project.wheel(ANY))
    assert run("sh", "-c", "by-pip/bin/go", expect=None).returncode in (126, 127)
    assert check(tag=ANY)["seen"] == [f"warning {code} p-1.data/scripts/go"]
    repaired = project.repair(PURE, wheel=project.wheel(ANY))["path"]
    pip_install(repaired)
    run("by-pip/bin/go")
    assert check(wheel=repaired)["seen"] == []


def test_a_shell_script_with_windows_line_endings_is_a_warning(project, check):
    Path("go").write_bytes(b"#!/bin/sh\r\n")
    Path("go").chmod(0o755)
    project.files["p-1.data/scripts/go"] = Path("go")
    assert run("sh", "-c", "./go", expect=None).returncode in (126, 127)
    assert check(tag=ANY)["seen"] == ["warning script-header p-1.data/scripts/go"]


@pytest.mark.parametrize(
    ("platform", "seen"),
    [
        (f"manylinux_2_28_{ARCH}", []),
        ("macosx_11_0_arm64", ["error name-clash p/a.py"]),
        ("win_amd64", ["error name-clash p/a.py", "error bad-member-name p/12:00.txt"]),
        ("any", ["warning name-clash p/a.py", "warning bad-member-name p/12:00.txt"]),
    ],
)
def test_names_are_judged_for_the_file_systems_of_the_tag(project, check, platform, seen):
    project.files |= {"p/A.py": "upper", "p/a.py": "lower", "p/12:00.txt": ""}
    assert check(tag=f"py3-none-{platform}")["seen"] == seen


def test_a_top_level_tests_package_is_a_warning(project, check):
    project.files |= {"tests/__init__.py": "", "p/tests/__init__.py": ""}
    installed = project.install(project.wheel(ANY))
    Path("mine/tests").mkdir(parents=True)
    Path("mine/tests/helpers.py").touch()
    failed = run(installed.python, "-c", "import tests.helpers", cwd="mine", expect=1)
    assert "No module named 'tests.helpers'" in failed.stderr
    assert check(tag=ANY)["seen"] == ["warning stray-files tests/__init__.py"]
    del project.files["tests/__init__.py"]
    project.files |= {"p.pth": "import p", "helper.py": ""}
    assert check(tag=ANY)["seen"] == []
    project.files["README.md"] = ""
    assert check(tag=ANY)["seen"] == ["note stray-files README.md"]


def test_the_builders_bytecode_is_one_warning_and_sourceless_bytecode_is_none(project, check):
    Path("secret-folder").mkdir()
    Path("secret-folder/m.py").touch()
    run(sys.executable, "-m", "compileall", "-b", Path("secret-folder").absolute())
    bytecode = Path("secret-folder/m.pyc").read_bytes()
    assert b"secret-folder" in bytecode
    project.files["p/m.pyc"] = bytecode
    assert check(tag=ANY)["seen"] == []
    project.files |= {"p/m.py": "", f"p/__pycache__/m.cpython-{PYTHON[2:]}.pyc": bytecode}
    (finding,) = check(tag=ANY)["findings"]
    assert (finding["severity"], finding["code"], len(finding["also"])) == ("warning", "bytecode", 1)


def test_an_empty_wheel_is_a_warning_unless_it_only_requires_others(project, check):
    project.files = {}
    assert installs(project.wheel(ANY)) == [[], []]
    assert check(tag=ANY)["seen"] == ["warning empty-wheel"]
    assert check(tag=ANY, metadata="Requires-Dist: other\n")["seen"] == []


def test_the_wheel_of_an_editable_install_is_a_warning(project, check):
    project.files = {"_editable.pth": f"{project.build}\n"}
    project.install(project.wheel(ANY)).run("import p", expect=1)
    assert check(tag=ANY)["seen"] == ["warning build-path _editable.pth"]


def test_source_size_is_enforced_whether_or_not_a_rule_reads_the_code(project):
    project.files["p/large.py"] = "#" * 2000
    said = manywheel("check", project.wheel(ANY), "--limit", "source-size=1kB", expect=2).stderr
    assert "error[over-limit]" in said and "2,000 bytes of Python code" in said


@pytest.mark.parametrize(
    ("rule", "files"),
    [
        ("W001", {"p/__pycache__/m.cpython-311.pyc": ""}),
        ("W003", {"LICENSE": ""}),
        ("W005", {"docs/index.rst": ""}),
        ("W006", {"__init__.py": ""}),
        ("W008", None),
    ],
)
def test_what_check_wheel_contents_reports_is_reported(project, check, rule, files):
    project.files = project.files | files if files else {}
    said = run(
        sys.executable, "-m", "check_wheel_contents", "--no-config", project.wheel(ANY), expect=1
    ).stdout
    assert rule in said
    assert [finding["code"] for finding in check(tag=ANY)["findings"]] == [COUNTERPARTS[rule]]


def test_a_requires_python_that_admits_only_the_first_patch_release_is_a_warning(project, check):
    tag, python = f"{PYTHON}-{PYTHON}-manylinux_2_17_{ARCH}", f"3.{sys.version_info.minor}"
    for required, seen in ((f"<={python}", ["warning metadata-mismatch"]), (f"=={python}.*", [])):
        metadata = f"Requires-Python: {required}\n"
        assert (pip_install(project.wheel(tag, metadata)) is None) == bool(seen and sys.version_info.micro)
        assert check(tag=tag, metadata=metadata)["seen"] == seen


def test_a_packaged_src_folder_gets_a_fix_that_keeps_the_package(project, check):
    project.files = {"src/p/__init__.py": ""}
    project.install(project.wheel(ANY)).run("import p", expect=1)
    (finding,) = check(tag=ANY)["findings"]
    assert (finding["code"], 'where = ["src"]' in finding["fix"]) == ("stray-files", True)


def test_a_checkpoint_of_torch_is_not_taken_for_a_path_file(project, check):
    project.files |= {"p/weights.pth": "/not/a/path\n", "weights.pth": "/" * 100_000}
    assert check(tag=ANY)["seen"] == []


def test_a_command_may_name_a_module_that_its_package_creates(project, check):
    project.files[f"{INFO}/entry_points.txt"] = "[console_scripts]\ngo = p.cli:main"
    project.files["p/__init__.py"] = "import sys\ndef main(): pass\nsys.modules['p.cli'] = sys.modules['p']"
    run(project.install(project.wheel(ANY)).folder / "bin/go")
    assert check(tag=ANY)["seen"] == []


def test_repair_keeps_the_options_in_a_scripts_header(project):
    header = b"#!/opt/python/bin/python -I\n"
    project.files |= {"p-1.data/scripts/go": header, "p/scripts/tool": b"#!/opt/python/bin/python\n"}
    repaired = members(project.repair(PURE, wheel=project.wheel(ANY))["path"])
    assert all(repaired[name] == project.files[name] for name in ("p-1.data/scripts/go", "p/scripts/tool"))


def test_a_module_that_the_standard_library_hides_is_a_warning(project, check):
    project.files |= {"queue/__init__.py": "OWN = 1", "p/types.py": ""}
    project.install(project.wheel(ANY)).run("from queue import OWN", expect=1)
    assert check(tag=ANY)["seen"] == ["warning stray-files queue/__init__.py"]


def test_a_file_that_often_holds_credentials_is_a_warning(project, check):
    project.files |= {"p/.env": "TOKEN=1", "p/sample.env": "TOKEN="}
    assert "p/.env" in pip_install(project.wheel(ANY))
    assert check(tag=ANY)["seen"] == ["warning stray-files p/.env"]


def test_a_windows_module_in_a_pure_wheel_is_a_warning_unless_python_code_replaces_it(project, check):
    project.files["p/e.cp311-win_amd64.pyd"] = b"MZ"
    project.install(project.wheel(ANY)).run("import p.e", expect=1)
    assert check(tag=ANY)["seen"] == ["warning wrong-architecture p/e.cp311-win_amd64.pyd"]
    project.files["p/e.py"] = ""
    assert check(tag=ANY)["seen"] == []
