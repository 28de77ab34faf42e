"""The project's own tests, run by real pytest against the installed wheel."""

import sys
from pathlib import Path

import pytest

from tests.support import providers
from tests.support.act import PYTHON
from tests.support.inputs import WHEELS, published
from tests.support.preflight import drivers, preflight
from tests.support.project import Installed, Project
from tests.support.sysroots import Sysroot
from tests.support.tools import manywheel

OPENS = """#include <dlfcn.h>
static int opens(void) {{ return dlopen("{}", RTLD_NOW) != 0; }}"""


@pytest.fixture
def with_pytest():
    published("pytest-*")
    return ["--test-requires", "pytest", "--no-index", "-f", WHEELS]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def configure(text):
    write(Path(), {"ci/manywheel.yml": f"project: p\npython: {PYTHON}\ntargets: cpu\n{text}"})


def listing(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*"))


def checkout(folder):
    """Both conftest.py and tests/__init__.py make pytest put the root first on sys.path."""
    files = {
        "p/__init__.py": "raise RuntimeError('the checkout')",
        "conftest.py": "import p",
        "tests/__init__.py": "",
        "tests/helper.py": "SEVEN = 7",
        "tests/test_e.py": "import p.e, tests.helper as h\ndef test(): assert p.e.value() == h.SEVEN",
    }
    return write(folder, files)


def test_pytest_gets_the_wheel_and_leaves_the_checkout_as_it_was(project, with_pytest):
    project.extension(value=7)
    source = checkout(project.root / 'it\'s a "$project"')
    before = listing(source)
    command = """
        test -z "$(ls -A)"
        pytest {project}/tests
        pytest -W error --strict-config -p no:cacheprovider --import-mode=importlib '{package}/tests'
        cd "{project}" && python -m pytest
        env -i "$(command -v python)" -c 'import p, tests.helper; print({"a": 1}, "${project}")'
    """
    done = manywheel(
        "preflight", project.wheel(), "--installer=uv", "--test-command", command, *with_pytest, cwd=source
    )
    assert done.stderr.count("1 passed") == 3
    assert "{'a': 1} ${project}" in done.stderr
    (row,) = (line for line in done.stdout.splitlines() if line.startswith("  tests"))
    assert 'test -z "$(ls -A)" ...' in row and "passed in" in row
    assert listing(source) == before


def test_a_package_that_pytest_loads_by_its_path_is_caught(project, with_pytest):
    write(
        project.root,
        {"p/__init__.py": "", "p/tests/__init__.py": "", "p/tests/test_p.py": "def test(): import p"},
    )
    command = "pytest --import-mode=importlib {project}/p/tests"
    report = preflight(project.wheel(), "--test-command", command, *with_pytest, expect=1)
    assert (report["codes"], report["tests"]["status"]) == (["checkout-imported"], "failed")


def test_what_the_wheel_borrows_is_found_in_every_process_and_nothing_else_counts(project, with_pytest):
    names = ("native", "ctypes", "child", "forked", "shared", "test", "dependency", "program")
    lib = {name: project.library(f"lib{name}.so") for name in names}
    project.extension(code=OPENS.format(lib["native"]), value="opens()")
    project.extension("p/late.so", code=OPENS.format(lib["shared"]), value="opens()")
    project.files["p/__init__.py"] = "import ctypes\ndef load(path): ctypes.CDLL(path)"
    project.files["p/tests/shipped.py"] = f"import ctypes; ctypes.CDLL('{lib['test']}')"
    other = Project(project.root, "q")
    other.extension(needs=[lib["dependency"]])
    program = other.program("q/tool", needs=[lib["program"]])
    tests = f"""
import ctypes, os, subprocess, sys, p.e, p.late, p.tests.shipped, q.e
def test_the_wheel():
    assert p.e.value()
    p.load("{lib["ctypes"]}")
    subprocess.run([sys.executable, "-I", "-c", "import p; p.load('{lib["child"]}')"], env={{}}, check=True)
    if not os.fork():
        p.load("{lib["forked"]}")
        os._exit(0)
    os.wait()
def test_others():
    ctypes.CDLL("{lib["test"]}")
    ctypes.CDLL("{lib["shared"]}")
    assert p.late.value()
    subprocess.run(["{program}"], check=True)
    assert not [name for name in os.environ if name.startswith("LD_")]
    p.load(__import__("shutil").copy("{lib["test"]}", os.environ["TMPDIR"] + "/libcompiled.so"))
"""
    write(project.root, {"tests/test_p.py": tests})
    flags = [*with_pytest, "--test-requires=pytest-xdist", "--test-requires=q", "-f", other.wheel().parent]
    report = preflight(project.wheel(), "--test-command", "pytest -n1 {project}/tests", *flags, expect=1)
    assert report["tests"]["status"] == "passed"
    assert set(report["codes"]) == {"borrowed-library"}
    assert {row["name"]: row["wanted_by"] for row in report["libraries"] if row["origin"] == "borrowed"} == {
        "libnative.so": "p/e.so",
        "libshared.so": "p/late.so",
        **dict.fromkeys(("libctypes.so", "libchild.so", "libforked.so"), "p/__init__.py"),
    }
    assert "during the tests" in report["causes"]["borrowed-library"]


def test_a_binary_that_only_the_tests_load_counts_as_loaded(project):
    project.files["p/libplugin.so"] = project.library("libplugin.so")
    command = "python -c 'import p, ctypes; ctypes.CDLL(p.__path__[0] + \"/libplugin.so\")'"
    assert preflight(project.wheel(), "--test-command", command)["codes"] == []


def test_a_test_requirement_cannot_hide_a_missing_requirement(project):
    project.files["p/__init__.py"] = "import q"
    flags = ["--test-requires=q", "-f", Project(project.root, "q").wheel().parent, "--test-command=true"]
    report = preflight(project.wheel(), *flags, expect=1)
    assert report["codes"] == ["import-failed"]
    assert report["tests"] == {
        "command": "true",
        "status": "not run",
        "detail": "an import failed",
        "seconds": 0,
    }


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_extras_are_installed_without_replacing_the_wheel_or_its_torch(project, installer):
    links = providers.torch(project.root, "2.14.1+cpu").path.parent
    providers.torch(project.root, "2.13.0")
    Project(project.root, version="2").wheel()
    Project(project.root, "q", "1").wheel(metadata="Requires-Dist: p\n")
    Project(project.root, "q", "2").wheel(metadata="Requires-Dist: torch<2.14\n")
    Project(project.root, "q", "3").wheel(metadata="Requires-Dist: p>=2\n")
    wheel = project.wheel(
        metadata="Requires-Dist: torch\nProvides-Extra: dev-x\nRequires-Dist: q; extra == 'dev-x'\n"
    )
    versions = "' '.join(map(m.version, ['p', 'q', 'torch']))"
    command = f'python -c "import p, importlib.metadata as m; exit({versions})"'
    flags = ["--installer", installer, "-f", links, "--test-command", command, "--test-extras=dev_x"]
    assert preflight(wheel, *flags, expect=1)["causes"]["tests-failed"].endswith("\n1 1 2.14.1+cpu")


def test_requirements_that_cannot_be_met(project):
    providers.torch(project.root)
    wheel = project.wheel(metadata="Requires-Dist: torch\nProvides-Extra: test\n")
    flags = ["-f", providers.torch(project.root, "2.13.0").path.parent, "--test-command=true"]
    (finding,) = preflight(wheel, *flags, "--test-extras=tests", expect=2)["findings"]
    assert (finding["cause"], finding["fix"]) == (
        "--test-extras: the wheel has no extra `tests`",
        "did you mean `test`?",
    )
    report = preflight(wheel, *flags, "--test-requires=torch<2.14", expect=1)
    assert (report["codes"], report["tests"]["status"]) == (["install-failed"], "not run")
    assert "torch==2.14.1" in report["findings"][0]["fix"]


@pytest.mark.parametrize(
    ("command", "code", "text"),
    [
        ("seq 100000; false\necho unreached", "tests-failed", "99999\n100000\n"),
        ("echo waiting; sleep 60", "tests-failed", "still running after 2 s:\nwaiting"),
        ("no-such-runner", "tests-failed", "test.requires"),
        (f"{sys.executable} -c pass", "tests-missed-wheel", "never imported the wheel"),
    ],
)
def test_how_a_command_can_go_wrong(project, command, code, text):
    flags = ["--test-command", command, "--test-timeout=2"]
    (finding,) = preflight(project.wheel(), *flags, expect=int(code == "tests-failed"))["findings"]
    assert finding["code"] == code
    assert text in f"{finding['cause']}\n{finding['fix']}" and len(finding["cause"]) < 1000


def test_the_device_command_runs_only_once_a_device_is_found(project):
    configure("""
preflight: {pass_env: MINE}
test:
  command:
    - test "$MINE" = passed && test -z "$OTHER"
    - python -c 'import p'
  device_command: |
    # it's a comment
    python -c 'import p, ctypes; ctypes.CDLL("libcuda.so.1")'
""")
    wheel, env = project.wheel(), {"MINE": "passed", "OTHER": "kept back"}
    report = preflight(wheel, env=env)
    assert (report["codes"], report["tests"]["command"][:4]) == ([], "test")
    report = preflight(wheel, "--require-device", env=env | drivers(project, "cuda"))
    assert (report["tests"]["status"], "libcuda" in report["tests"]["command"]) == ("passed", True)
    flags = ["--require-device", "--test-command=true"]
    report = preflight(wheel, *flags, env=env | drivers(project, "none"), expect=1)
    assert (report["tests"]["command"], report["tests"]["detail"]) == ("true", "no device was found")


def test_requirements_without_a_command_are_unused(project):
    report = preflight(project.wheel(), "--test-requires=absent", "--test-extras=absent")
    assert (report["codes"], report["tests"]) == (["option-unused"] * 2, None)


def test_installed_is_traced_and_left_untouched(project):
    project.extension(value="7 * opens()", code=OPENS.format(project.library("liba.so")))
    installed = Installed(project.root / "env", project.wheel())
    (installed.site / "sitecustomize.py").write_text("import os; os.environ['THEIRS'] = 'ran'")
    source = checkout(project.root / "source")
    before = listing(installed.folder), listing(source)
    command = """cd {project}; python -c 'import os, p.e; assert p.e.value() == 7 and os.environ["THEIRS"]'"""
    flags = ["--installed", "--python", installed.python, "--test-requires=absent", "--test-command", command]
    report = preflight("p", *flags, cwd=source, expect=1)
    assert (report["tests"]["status"], report["codes"]) == ("passed", ["borrowed-library"])
    assert (listing(installed.folder), listing(source)) == before


def test_under_emulation(project):
    sysroot = Sysroot("s390x")
    project.cc = sysroot.cc
    project.files["p/libp.so"] = project.library(
        "libp.so", code=OPENS.format(project.library("liba.so")), value="opens()"
    )
    runner = Project(project.root, "runner")
    runner.files["runner/__init__.py"] = (
        "import ctypes, sys, p\n"
        "def main(): assert sys.byteorder == sys.argv[1] and "
        "ctypes.CDLL(p.__path__[0] + '/libp.so').p_value()"
    )
    runner.files["runner-1.dist-info/entry_points.txt"] = "[console_scripts]\nrun-it = runner:main\n"
    flags = ["--sysroot", sysroot.path, "--test-requires=runner", "-f", runner.wheel("py3-none-any").parent]
    report = preflight(project.wheel(sysroot.tag), *flags, "--test-command=run-it big", expect=1)
    assert (report["tests"]["status"], report["origins"]["liba.so"]) == ("passed", "borrowed")
