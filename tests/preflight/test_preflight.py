import os
import platform
import re
import subprocess
import sys
import time

import psutil
import pytest

from manywheel.elf.read import read_elf_file
from manywheel.elf.synthesize import alias_library
from tests.support import providers
from tests.support.preflight import preflight
from tests.support.project import ARCH, Project
from tests.support.tools import manywheel, run

CONSTRUCTOR = """#include <dlfcn.h>
#include <signal.h>
__attribute__((constructor)) static void start(void) {{ {} }}"""


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_each_library_is_traced_to_its_source(project, installer):
    dependency = Project(project.root, "q")
    dependency.extension()
    project.files["p/__init__.py"] = "import q.e, ssl, lzma, ctypes, sqlite3"
    project.extension(needs=[project.library("liba.so", "-l:libstdc++.so.6")])
    wheel = project.repair("--keep-name", "*", "--require", "q")["path"]
    report = preflight(wheel, "--installer", installer, "--no-index", "-f", dependency.wheel().parent)
    assert [run["module"] for run in report["imports"]] == ["p", "p.e"]
    paths = {library["path"]: (library["origin"], library["distribution"]) for library in report["libraries"]}
    assert paths["p.libs/liba.so"] == paths["p/e.so"] == ("wheel", "p")
    assert paths["q/e.so"] == ("dependency", "q")
    assert report["origins"]["libstdc++.so.6"] == "system"
    assert report["origins"]["liblzma.so.5"] == "interpreter"


def test_an_unrepaired_wheel_fails_although_it_imports_here(project):
    project.extension(needs=[project.library("liba.so", needs=[project.library("libb.so")])])
    done = manywheel("preflight", project.wheel(), "--installer", "uv", expect=1)
    assert f"liba.so was borrowed from this machine ({project.lib}/liba.so), for p/e.so" in done.stderr
    assert "libb.so was borrowed" in done.stderr
    assert preflight(project.wheel(), "--allow", "liba.*")["origins"]["libb.so"] == "allowed"


def test_the_callers_environment_and_folder_do_not_help(project):
    project.extension(needs=[project.library("liba.so")], rpath="")
    project.files["p/__init__.py"] = "import os\nassert not os.listdir() and set(os.environ) <= {'LC_CTYPE'}"
    report = preflight(project.wheel(), env={"LD_LIBRARY_PATH": project.lib}, cwd=project.lib, expect=1)
    assert [run["passed"] for run in report["imports"]] == [True, False]
    assert "liba.so: cannot open shared object file" in report["findings"][0]["cause"]


@pytest.mark.parametrize("how", ["links", "dlopen", "ctypes"])
def test_what_the_wheel_needs_is_borrowed_even_if_the_interpreter_loads_it_too(project, how):
    project.files["p/__init__.py"] = "import lzma, ctypes\n" + (
        "ctypes.CDLL('liblzma.so.5')" if how == "ctypes" else ""
    )
    code = CONSTRUCTOR.format('dlopen("liblzma.so.5", RTLD_NOW);') if how == "dlopen" else ""
    project.extension("p/e.so", *(["-l:liblzma.so.5"] if how == "links" else []), code=code)
    report = preflight(project.wheel(), expect=1)
    assert [name for name, origin in report["origins"].items() if origin == "borrowed"] == ["liblzma.so.5"]


@pytest.mark.parametrize(
    "call", ['dlopen("libnum.so", RTLD_NOW);', 'dlclose(dlopen("libnum.so", RTLD_NOW));']
)
def test_a_library_opened_by_a_constructor_is_named_and_include_fixes_it(project, call):
    project.library("libnum.so")
    project.extension(code=CONSTRUCTOR.format(call), rpath=str(project.lib))
    (finding,) = preflight(project.wheel(), expect=1)["findings"]
    assert finding["cause"].startswith("libnum.so was borrowed")
    assert "--include" in finding["fix"]
    assert preflight(project.repair("--include", "libnum.so")["path"])["origins"]["libnum.so"] == "wheel"


def test_the_driver_and_what_it_needs_are_the_hosts(project):
    project.extension(needs=[project.library("libcuda.so.1", needs=[project.library("libinner.so")])])
    origins = preflight(project.wheel())["origins"]
    assert origins["libcuda.so.1"] == origins["libinner.so"] == "driver"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ('puts("bye"); exit(0);', "ended the process with status 0 before it was done:\nbye"),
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


def test_a_private_copy_of_a_promised_library_is_borrowed(project):
    project.extension(needs=[project.library("libz.so.1")])
    assert preflight(project.wheel(), expect=1)["origins"]["libz.so.1"] == "borrowed"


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
    assert cause.startswith("import p went on after a loader error:\nlibgone.so: cannot open")


def test_imports_can_be_skipped(project):
    project.files |= {"broken.py": "1/0", "p/gpu/__init__.py": "1/0"}
    project.extension("p/gpu/e.so")
    report = preflight(project.wheel(), *(f"--skip-import={glob}" for glob in ("br*", "p.gpu", "typo")))
    assert [run["module"] for run in report["imports"]] == ["p"]
    assert report["codes"] == ["import-skipped", "import-skipped", "skip-import-unmatched", "nothing-loaded"]
    assert preflight(project.wheel(), "--skip-import", "*", expect=3)["codes"] == ["nothing-to-import"]


def test_importing_only_other_projects_modules_is_reported(project):
    assert preflight(project.wheel(), "--import", "os")["codes"] == ["nothing-loaded"]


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


def test_a_dependency_that_cannot_be_installed(project):
    report = preflight(project.wheel(metadata="Requires-Dist: nowhere\n"), "--installer", "pip", expect=1)
    assert report["codes"] == ["install-failed"]
    assert "nowhere" in report["findings"][0]["cause"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    "tag", [f"cp399-cp399-linux_{ARCH}", "py3-none-linux_riscv64", f"py3-none-manylinux_2_99_{ARCH}"]
)
def test_what_cannot_run_here_is_never_a_pass(project, tag, installer):
    assert preflight(project.wheel(tag), "--installer", installer, expect=3)["imports"] == []


def test_repair_can_chain_preflight(project):
    project.extension(needs=[project.library("liba.so")])
    assert project.repair("--preflight")["preflight"]["exit_code"] == 0
    project.files["p/__init__.py"] = "raise SystemExit(4)"
    assert "status 4" in project.repair("--preflight", expect=1)["preflight"]["findings"][0]["cause"]


def test_bad_calls(project):
    assert (
        "is not a working Python"
        in manywheel("preflight", project.wheel(), "--python", "/bin/true", expect=2).stderr
    )
    assert "--timeout" in manywheel("preflight", project.wheel(), "--timeout", "0", expect=2).stderr
    run("truncate", "-s", "10", project.wheel().rename("p-1-py3-none-any.whl"))
    assert "not a ZIP" in manywheel("preflight", "p-1-py3-none-any.whl", expect=2).stderr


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


def test_binaries_that_no_import_loads_are_counted(project):
    project.extension()
    project.files["p/libplugin.so"] = project.library("libplugin.so")
    project.program("p/bin/tool")
    (finding,) = preflight(project.wheel())["findings"]
    assert finding["cause"] == "no import loaded 2 of its 3 binaries: p/bin/tool, p/libplugin.so"
    assert (finding["severity"], "manywheel check" in finding["fix"]) == ("note", True)


@pytest.mark.parametrize(
    ("own", "other", "title"),
    [
        ("libgomp-a34b3233.so.1", "libiomp5.so", "OpenMP"),
        ("libcudart.41118559.so.12", "libcudart.so.13", "CUDA"),
        ("libamdhip64.so", "libamdhip64.so.7", "HIP"),
    ],
)
def test_two_copies_of_a_runtime_are_both_named(project, own, other, title):
    dependency = Project(project.root, "q")
    for owner, name in ((project, own), (dependency, other)):
        owner.files[f"{owner.name}/{name}"] = library = owner.library(name)
        owner.extension(needs=[library], rpath="$ORIGIN")
    project.files["p/__init__.py"] = "import q.e"
    wheel = project.wheel(metadata="Requires-Dist: q\n")
    (finding,) = preflight(wheel, "--no-index", "-f", dependency.wheel().parent)["findings"]
    assert (finding["code"], finding["severity"]) == ("duplicate-runtime", "warning")
    assert finding["cause"].endswith(f"2 {title} runtimes: p/{own} (p) and q/{other} (q)")


def test_an_alias_of_a_runtime_is_no_second_copy(project):
    project.files["p/libgomp.so.1"] = real = project.library("libgomp.so.1")
    target = read_elf_file(real).target
    project.files["p/libgomp.so"] = alias_library("libgomp.so", real.name, "$ORIGIN", target)
    project.files["p/__init__.py"] = "import ctypes; ctypes.CDLL(__path__[0] + '/libgomp.so')"
    assert preflight(project.wheel())["findings"] == []


def test_the_output_is_folded_but_for_what_was_borrowed_and_ends_with_the_system(project):
    own = [project.library(f"libown{number}.so", folder=project.build / "own") for number in range(4)]
    project.files |= {f"p/{library.name}": library for library in own}
    outside = [project.library(f"libout{number}.so") for number in range(4)]
    project.extension(needs=[*own, *outside], rpath=f"$ORIGIN:{project.lib}")
    command = ["preflight", project.wheel(), "--installer", "uv"]
    short, verbose = (manywheel(*command, *flags, expect=1).stdout for flags in ([], ["-v"]))
    assert re.search(r"wheel +5 libraries +p", short)
    assert (short.count("libown"), short.count("libout"), verbose.count("libown")) == (0, 4, 4)
    rows = dict(line.split(None, 1) for line in verbose.splitlines()[-6:])
    assert list(rows) == ["OS", "glibc", "Python", "driver", "GPUs", "runtimes"]
    assert (rows["glibc"], rows["Python"]) == (platform.libc_ver()[1], platform.python_version())
