"""What an import does besides defining its modules, what it lacks, and what it loads only when it is used."""

import threading
from pathlib import Path

import pytest

from tests.support import providers
from tests.support.preflight import CONSTRUCTOR, preflight
from tests.support.project import Installed
from tests.support.tools import run

# As with the real driver, a process that is forked after cuInit cannot use the GPU.
DRIVER = """#include <unistd.h>
static int owner;
int cuInit(int flags) { if (!owner) owner = getpid(); return owner == getpid() ? 0 : 3; }
int cuCtxGetCurrent(void **context) { return owner ? 0 : 3; }"""
FORKS = "import os, p.e; os._exit(p.e.value()) if not os.fork() else print(os.wait()[1] >> 8)"


@pytest.mark.parametrize("at_import", ["cuInit(0);", ""])
def test_initialising_the_driver_at_import_is_a_warning(project, at_import):
    driver = project.library("libcuda.so.1", code=DRIVER, value=0)
    code = "int cuInit(int);\n" + CONSTRUCTOR.format(at_import)
    project.extension(None, "-xnone", driver, code=code, value="cuInit(0)")
    with_driver = {"LD_LIBRARY_PATH": str(project.lib)}
    in_child = Installed(project.root / "env", project.wheel()).run(FORKS, env=with_driver).stdout
    assert in_child == ("3\n" if at_import else "0\n")
    for variables in (with_driver, {}):  # without a driver, a stub stands in
        report = preflight(project.wheel(), env=variables)
        assert ("initialises the GPU driver" in report["causes"].get("import-side-effect", "")) == bool(
            at_import
        )
        assert not any("ffi" in name for name in report["origins"])


def test_writing_into_the_own_package_is_a_warning(project):
    project.files["p/__init__.py"] = "import os; os.makedirs(__path__[0] + '/cache', exist_ok=True)"
    installed = Installed(project.root / "env", project.wheel())
    read_only = [*providers.hiding(), "--ro-bind", installed.site, installed.site]
    assert "Read-only file system" in installed.run("import p", prefix=read_only, expect=1).stderr
    assert "the import writes to p/cache/ in" in preflight(project.wheel())["causes"]["import-side-effect"]
    project.files["p/__init__.py"] = "import tempfile; tempfile.TemporaryFile()"
    assert preflight(project.wheel())["codes"] == []


@pytest.mark.parametrize(
    ("change", "undo", "said"),
    [
        ("sys.setdlopenflags(flags | os.RTLD_GLOBAL)", "sys.setdlopenflags(flags)", "sys.setdlopenflags"),
        ("os.chdir('/')", "os.chdir(folder)", "current folder"),
        ("libm.fesetround(0x800 if x86 else 0x400000)", "libm.fesetround(0)", "how the whole process rounds"),
    ],
)
def test_a_setting_of_the_process_that_is_left_changed_is_one_warning(project, change, undo, said):
    start = "import ctypes, os, sys\nflags, folder = sys.getdlopenflags(), os.getcwd()\n"
    start += "libm, x86 = ctypes.CDLL('libm.so.6'), os.uname().machine == 'x86_64'\n"
    project.extension()
    project.files["p/__init__.py"] = f"{start}{change}\n"
    (finding,) = preflight(project.wheel())["findings"]
    assert finding["cause"].startswith("importing p ") and said in finding["cause"]
    project.files["p/__init__.py"] += undo
    assert preflight(project.wheel())["codes"] == []


@pytest.mark.parametrize(
    "line",
    [
        "from p.kernels import run",
        "from . import (\n  os_like,  # ,\n  kernels)",
        "import p.kernels.run",
        "from .kernels import *",
    ],
)
def test_a_module_that_imports_a_part_which_was_left_out_is_a_warning(project, line):
    project.files |= {"p/ops.py": f"{line}\n", "p/os_like.py": ""}
    assert "kernels" in Installed(project.root / "env", project.wheel()).run("import p.ops", expect=1).stderr
    report = preflight(project.wheel())
    assert report["causes"] == {
        "part-missing": "p.ops cannot be imported, because the wheel has no p.kernels"
    }
    assert preflight(project.wheel(), "--skip-import=p.ops")["codes"] == ["import-skipped"]
    project.files["p/kernels/run.py"] = ""
    assert preflight(project.wheel())["codes"] == []


def test_a_part_that_only_seems_to_be_missing_is_no_finding(project):
    project.files["p/__init__.py"] = "import os, sys\nsys.modules['p.made'] = os\nvalue = 1"
    project.files["p/a.py"] = "from p.made import path\nfrom . import value\n"
    project.files["p/b.py"] = (
        '"""\nimport p.example\n"""\ntry:\n    import p.optional\nexcept ImportError:\n    pass\n'
    )
    project.files["p/c.py"] = "import another_project\n"
    assert preflight(project.wheel())["codes"] == []


def test_a_library_that_a_smoke_script_makes_the_wheel_borrow_is_an_error(project):
    borrowed = project.library("libhere.so.1")
    project.extension(code=providers.DLOPEN, value=f'opens("{borrowed}")')
    Path("uses.py").write_text("import p.e; assert p.e.value() == 100")
    Path("own.py").write_text(f"import ctypes, p.e; ctypes.CDLL('{borrowed}')")
    assert preflight(project.wheel(), "--smoke=own.py")["codes"] == []
    report = preflight(project.wheel(), "--smoke=uses.py", expect=1)
    assert "during the smoke checks, for p/e.so" in report["causes"]["borrowed-library"]
    borrowed.unlink()
    assert Installed(project.root / "env", project.wheel()).value() == 0


def test_a_library_that_the_wheel_compiles_when_it_is_used_is_not_borrowed(project, tmp_path):
    compiled = tmp_path / "libjit.so"
    project.extension(code=providers.DLOPEN, value=f'opens("{compiled}")')
    copy = f"import shutil; shutil.copy('{project.library('libhere.so.1')}', '{compiled}')"
    Path("uses.py").write_text(f"{copy}; import p.e; assert p.e.value() == 100")
    assert preflight(project.wheel(), "--smoke=uses.py")["codes"] == []


def test_an_import_that_prints_without_end_fills_no_disk(project, tmp_path):
    project.files["p/__init__.py"] = "import sys\nwhile True: sys.stdout.write('x' * 100_000)"
    (tmp_path / "scratch").mkdir()
    largest, done = 0, threading.Event()

    def watch():
        nonlocal largest
        while not done.wait(0.2):
            sizes = run("find", tmp_path / "scratch", "-type", "f", "-printf", "%s\n", expect=None).stdout
            largest = max(largest, *map(int, sizes.split()), 0)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        report = preflight(project.wheel(), "--timeout=2", env={"TMPDIR": tmp_path / "scratch"}, expect=1)
    finally:
        done.set()
        watcher.join()
    assert (report["codes"], 0 < largest < 1_000_000) == (["import-hung"], True)
    assert len(report["causes"]["import-hung"]) < 100_000


@pytest.mark.parametrize(
    ("group", "target", "said"),
    [
        ("console_scripts", "p.cli:main", ""),
        ("console_scripts", "p.cli:gone", "has no attribute 'gone'"),
        ("console_scripts", "p.needy:main", "No module named 'undeclared'"),
        ("console_scripts", "p.needy:main [extra]", ""),
        ("pytest11", "p.gone", "No module named 'p.gone'"),
        ("pytest11", "p.needy", ""),
    ],
)
def test_an_entry_point_that_cannot_be_loaded_is_a_warning(project, group, target, said):
    project.files |= {"p/cli.py": "def main(): raise SystemExit(1)", "p/needy.py": "import undeclared"}
    project.files["p-1.dist-info/entry_points.txt"] = f"[{group}]\ngo = {target}\n"
    report = preflight(project.wheel(), "--strict", expect=1 if said else 0)
    assert report["codes"] == ["bad-entry-point"] * bool(said)
    if said:
        assert said in report["causes"]["bad-entry-point"]
        load = f"import importlib.metadata as m; m.entry_points(group={group!r})['go'].load()"
        assert said in Installed(project.root / "env", project.wheel()).run(load, expect=1).stderr


def test_a_path_file_that_fails_is_a_warning_that_only_strict_fails_on(project):
    project.files["p.pth"] = "import p_gone\n"
    assert "Traceback" in Installed(project.root / "env", project.wheel()).run("pass").stderr
    assert "a .pth file fails" in preflight(project.wheel())["causes"]["import-side-effect"]
    preflight(project.wheel(), "--strict", expect=1)
    project.files["p.pth"] = "import p\n"
    assert preflight(project.wheel(), "--strict")["codes"] == []


def test_an_import_that_needs_a_variable_is_told_why_there_is_none(project):
    project.files["p/__init__.py"] = "import os\nos.environ['HOME']\n"
    (finding,) = preflight(project.wheel(), expect=1)["findings"]
    assert "read HOME with os.environ.get" in finding["fix"]
