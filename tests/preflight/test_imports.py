"""What preflight imports, and when an import counts as failed."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import providers
from tests.support.preflight import CONSTRUCTOR, preflight


def test_the_callers_environment_and_folder_do_not_help(project):
    project.extension(needs=[project.library("liba.so")], rpath="")
    project.files["p/__init__.py"] = "import os\nassert not os.listdir() and set(os.environ) <= {'LC_CTYPE'}"
    report = preflight(project.wheel(), env={"LD_LIBRARY_PATH": project.lib}, cwd=project.lib, expect=1)
    assert [run["passed"] for run in report["imports"]] == [True, False]
    assert "liba.so: cannot open shared object file" in report["findings"][0]["cause"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ('puts("bye"); exit(0);', "ended the process with status 0 before the import finished:\nbye"),
        ("raise(SIGSEGV);", "killed by signal 11"),
        (
            'dlopen("libgone.so", RTLD_NOW); fputs(dlerror(), stderr);',
            "loader error:\nlibgone.so: cannot open",
        ),
        ('puts("waiting"); fflush(stdout); for (;;) sleep(1);', "still running after 3 s:\nwaiting"),
    ],
)
def test_a_constructor_that_misbehaves_fails_with_its_output(project, code, cause):
    project.extension(code=CONSTRUCTOR.format(code))
    assert cause in preflight(project.wheel(), "--timeout", "3", expect=1)["findings"][0]["cause"]


def test_an_illegal_instruction_points_to_the_compilers_flags(project):
    project.extension(code=CONSTRUCTOR.format("raise(SIGILL);"))
    assert "-mavx512f" in preflight(project.wheel(), expect=1)["findings"][0]["fix"]


def test_a_module_whose_failure_the_package_swallows(project):
    project.files["p/__init__.py"] = "try:\n from . import f\nexcept Exception: pass"
    project.files["p/f.so"] = project.library("f.so", code="void *PyInit_f(void) { return 0; }")
    assert preflight(project.wheel(), expect=1)["findings"][0]["cause"].startswith("import p.f ")


def test_a_library_that_users_supply_may_be_absent_here(project):
    project.files["p/__init__.py"] = (
        "import ctypes\ntry: ctypes.CDLL('libze_loader.so.1')\nexcept OSError as e: print(e)"
    )
    assert preflight(project.wheel())["findings"] == []
    project.extension(needs=[project.library("libx.so")], rpath="")
    assert preflight(project.wheel(), "--allow", "libx.so", expect=3)["codes"] == ["import-not-tested"]


def test_an_interrupt_ends_the_imports_at_once(project):
    started = project.root / "started"
    project.files |= dict.fromkeys(
        ["p/__init__.py", "q.py"], f"import time; open('{started}', 'w'); time.sleep(999)"
    )
    command = [sys.executable, "-m", "manywheel", "preflight", project.wheel(), "--timeout", "999"]
    with subprocess.Popen(command) as child:
        while not started.exists():
            assert child.poll() is None
            time.sleep(0.05)
        child.terminate()
        assert child.wait(60) == 130


def test_modules_that_need_an_optional_package_or_are_tests_do_not_fail_the_wheel(project):
    code = 'void *PyImport_ImportModule(); void *PyInit_f(void) { return PyImport_ImportModule("nope"); }'
    project.files["p/f.so"] = project.files["p/tests/f.so"] = project.library("f.so", code=code)
    report = preflight(project.wheel())
    assert ([run["module"] for run in report["imports"]], report["codes"]) == (
        ["p", "p.f"],
        ["optional-import-failed"],
    )
    assert preflight(project.wheel(), "--import", "p.f", expect=1)["codes"] == ["import-failed"]


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("time.sleep(99)", 1)])
def test_children_are_cleaned_up_even_in_sessions_of_their_own(project, ending, status):
    marker = project.root / "pids"
    project.files["p/__init__.py"] = f"""import subprocess, time
for alone in (False, True):
    command = ["/bin/sh", "-c", "/bin/sleep 99 & echo $$ $!; wait"]
    shell = subprocess.Popen(command, start_new_session=alone, stdout=subprocess.PIPE)
    open('{marker}', 'ab', buffering=0).write(shell.stdout.readline())
{ending}"""
    (project.root / "tmp").mkdir()
    flags = ["--timeout", "3"] if ending else []
    preflight(project.wheel(), *flags, env={"TMPDIR": project.root / "tmp"}, expect=status)
    assert [psutil.pid_exists(int(pid)) for pid in marker.read_text().split()] == [False] * 4
    assert [name for name in os.listdir(project.root / "tmp") if name.startswith("manywheel")] == []


def test_a_missing_module_of_the_wheel_itself_is_not_optional(project):
    code = 'void *PyImport_ImportModule(); void *PyInit_f(void) { return PyImport_ImportModule("p.gone"); }'
    project.files["p/f.so"] = project.library("f.so", code=code)
    assert "No module named 'p.gone'" in preflight(project.wheel(), expect=1)["causes"]["import-failed"]


def test_a_loader_error_is_found_in_any_amount_of_output(project):
    project.files["p/__init__.py"] = """import ctypes
try: ctypes.CDLL('libgone.so')
except OSError as error: print(error)
print('a' * 1_000_000)"""
    cause = preflight(project.wheel(), expect=1)["causes"]["import-failed"]
    assert cause.startswith("import p succeeded, but printed a loader error:\nlibgone.so: cannot open")


def test_imports_can_be_skipped(project):
    project.files |= {"broken.py": "1/0", "p/gpu/__init__.py": "1/0"}
    project.extension("p/gpu/e.so")
    report = preflight(project.wheel(), *(f"--skip-import={glob}" for glob in ("br*", "p.gpu", "typo")))
    assert [run["module"] for run in report["imports"]] == ["p"]
    assert report["codes"] == ["import-skipped", "import-skipped", "skip-import-unmatched", "nothing-loaded"]
    assert preflight(project.wheel(), "--skip-import", "*", expect=3)["codes"] == ["nothing-to-import"]


def test_default_imports_are_the_top_level_packages(project):
    project.files |= {
        "single.py": "",
        "space/inner/__init__.py": "",
        "tests/__init__.py": "1/0",
        "p/sub.py": "1/0",
    }
    project.files["p/libplain.so"] = project.library("libplain.so")
    assert [run["module"] for run in preflight(project.wheel())["imports"]] == ["p", "single", "space.inner"]
    report = preflight(project.wheel(), "--import", "p.sub", expect=1)
    assert "ZeroDivisionError" in report["findings"][0]["cause"]


@pytest.mark.parametrize("member", ["p/e.so", "e.so"])
def test_an_extension_that_links_torch_is_imported_after_it(project, member):
    torch = providers.torch(project.root)
    project.extension(member, needs=[torch.lib / "libtorch.so"], rpath="")
    project.extension("p/plain.so")
    report = preflight(
        project.wheel(metadata="Requires-Dist: torch\n"), "--no-index", "-f", torch.path.parent
    )
    assumed = {run["module"]: run["assumed"] for run in report["imports"] if run["assumed"]}
    assert assumed == {member.removesuffix(".so").replace("/", "."): ["torch"]}
    assert report["origins"]["libtorch.so"] == "dependency"
    assert "libtorch.so: cannot open" in preflight(project.wheel(), expect=1)["causes"]["import-failed"]
