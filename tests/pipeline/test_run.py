"""`manywheel run` on this machine. The next file has what needs a container."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support import providers
from tests.support.act import PYTHON, git
from tests.support.guides import write
from tests.support.project import members
from tests.support.repository import neutral_git
from tests.support.toolchains import cuda_home
from tests.support.tools import manywheel, manywheel_json

CPU = f"py{PYTHON}-cpu-x86_64"
# Like many CMake projects, it writes its libraries into the source tree, and packs all that it finds there.
IN_TREE = """\
import os
from setuptools import Extension, setup
if os.environ["USE_CUDA"] == "1":
    os.system("nvcc -shared -Xcompiler=-fPIC -arch=sm_90 kernel.cu -o p/libcuda_ops.so")
setup(name="plain", version="1.0", ext_modules=[Extension("plain", ["plain.c"])],
      packages=["p"], package_data={"p": ["*.so"]})
"""


def run(*arguments, **options):
    report = manywheel_json("run", "--image=none", *arguments, **options)
    return {row["name"]: row for row in report["builds"]}


def snapshot():
    files = (path for path in Path().rglob("*") if path.parts[0] not in (".manywheel", "wheelhouse"))
    return {path: path.is_file() and path.read_bytes() for path in files}


def test_nothing_passes_between_variants_or_into_the_checkout(checkout, monkeypatch, tmp_path):
    neutral_git(monkeypatch, tmp_path)
    test = "import plain, sys\ndef test_it(): assert 'site-packages' in plain.__file__; open('log', 'w')\n"
    write(Path(), {"setup.py": IN_TREE, "p/__init__.py": "", "kernel.cu": "__global__ void k() {}"})
    write(Path(), {"tests/test_it.py": test, "tests/__init__.py": "", ".gitignore": "*.so"})
    tests = "test: {requires: pytest, command: 'pytest {project}/tests && touch {project}/tested'}"
    checkout(tests, "{accelerator: cu130, cuda_arch: 9.0}, {accelerator: cpu, label: none}")
    git("init")
    write(Path(), {"p/libstale.so": "left by an earlier build"})
    before = snapshot()
    done = manywheel("run", "--image=none", "--version=v1.0-rc2", env={"CUDA_HOME": cuda_home()})
    assert snapshot() == before
    cuda, cpu = sorted(Path("wheelhouse").iterdir())
    assert (cpu.name.split("-")[1:3], cuda.name.split("-")[1:3]) == (["1.0", "2"], ["1.0+cu130", "2"])
    assert [name for name in members(cuda) if name.startswith("p/lib")] == ["p/libcuda_ops.so"]
    assert [name for name in members(cpu) if name.startswith("p/lib")] == []
    log = re.search(rf"^{CPU} +passed +[\d.]+ kB +\d+:\d\d +(\S+)$", done.stdout, re.MULTILINE)[1]
    assert "1 passed" in Path(log).read_text()
    assert sorted(path.name for path in Path(".manywheel").iterdir()) == [".gitignore", "logs", "tests"]


def test_a_wheel_for_the_stable_abi_is_built_once_and_tested_with_each_torch(checkout, tmp_path):
    torches = [providers.torch(tmp_path, version).path for version in ("2.11.9", "2.12.9", "2.13.9")]
    test = f"python -c 'import plain, torch; print(torch.__version__)' >> {tmp_path}/tested"
    checkout(f"torch: [2.13, 2.11, 2.12]\ntorch_stable_abi: true\ntest:\n  command: {test}\n")
    (row,) = run(env={"PIP_FIND_LINKS": f"{os.environ['PIP_FIND_LINKS']} {torches[0].parent}"}).values()
    assert b"Requires-Dist: torch>=2.11\n" in members(row["file"])["plain-1.0+cpu.dist-info/METADATA"]
    assert (tmp_path / "tested").read_text().split() == ["2.11.9", "2.12.9", "2.13.9"]


def test_only_what_passes_is_kept_and_one_failure_does_not_stop_the_rest(checkout):
    targets = [
        "{accelerator: cpu, torch: [], env: {CFLAGS: -Dmodule=@}}".replace("torch: [], ", ""),
        "{accelerator: xpu, test: {command: exit 5}, check: {ignore: no-device-code}}",
        "{accelerator: cu130, check: {ignore: no-device-code}, test: {device_command: exit 6}}",
        "{accelerator: cpu, arch: s390x}",
    ]
    checkout(targets=", ".join(targets))
    write(Path(), {"oneapi/setvars.sh": ""})
    variables = {"CUDA_HOME": cuda_home(), "ONEAPI_ROOT": Path("oneapi").absolute()}
    done = manywheel("run", "--image=none", "--json", "-w", "out", env=variables, expect=1)
    rows = json.loads(done.stdout)["builds"]
    assert [row["result"] for row in rows] == ["failed", "failed", "passed", "skipped"], done.stderr
    assert [str(path) for path in Path("out").iterdir()] == [rows[2]["file"]]
    assert rows[2]["size"] == Path(rows[2]["file"]).stat().st_size
    assert "device-not-tested" in [finding["code"] for finding in rows[2]["findings"]]
    assert "stray '@' in program" in done.stderr.replace("\u2018", "'").replace("\u2019", "'")
    assert "s390x" in rows[3]["reason"]


def test_what_is_missing_is_an_error_before_any_build_if_it_was_asked_for(checkout):
    checkout(targets="{accelerator: cpu, image: x}, {accelerator: cu121, image: x}", python=f"{PYTHON}, 3.99")
    said = manywheel("run", "--image=none", "*", expect=3).stderr
    assert "py3.99-cpu-x86_64: Python 3.99 is not on this machine" in said
    assert f"py{PYTHON}-cu121-x86_64: this machine has no cuda 12.1 toolkit" in said
    assert not Path(".manywheel", CPU).exists() and not Path("wheelhouse").exists()
    planned = run("--dry-run")
    assert [name for name, row in planned.items() if row["result"] == "planned"] == [CPU]
    assert "Python 3.99" in planned["py3.99-cpu-x86_64"]["reason"]
    assert not Path("wheelhouse").exists()


def test_without_an_engine_the_error_says_how_to_do_without(checkout, tmp_path):
    checkout()
    write(tmp_path, {"bin/docker": "#!/bin/sh\necho no daemon >&2; exit 1"})
    (tmp_path / "bin/docker").chmod(0o755)
    said = manywheel("run", env={"PATH": tmp_path / "bin"}, expect=3).stderr
    assert all(part in said for part in ("no daemon", "podman is not installed", "--image none"))
    assert (
        "docker"
        not in manywheel("run", env={"PATH": "", "MANYWHEEL_ENGINE": "podman"}, expect=3).stderr.split("fix")[
            0
        ]
    )
    assert run("--dry-run", env={"PATH": ""})[CPU]["result"] == "planned"


@pytest.mark.parametrize(
    ("glob", "message"),
    [("cpu", "as '*cpu*' does"), ("sdist", "sdist: true"), ("*-xpu-aarch64", "xpu exists only on x86_64")],
)
def test_a_glob_that_matches_nothing_says_why(checkout, glob, message):
    checkout(targets="cpu, {accelerator: xpu, arch: [x86_64, aarch64]}")
    assert message in manywheel("run", glob, expect=2).stderr


def test_an_sdist_is_kept_only_if_a_wheel_builds_from_it(checkout):
    checkout("sdist: true")
    write(Path(), {"plain.c": f'#include "mine.h"\n{Path("plain.c").read_text()}', "mine.h": ""})
    (row,) = run("sdist", expect=1).values()
    assert [finding["code"] for finding in row["findings"]] == ["build-failed", "sdist-incomplete"]
    assert list(Path("wheelhouse").iterdir()) == []
    write(Path(), {"MANIFEST.in": "include mine.h"})
    assert run("sdist")["sdist"]["file"] == "wheelhouse/plain-1.0.tar.gz"
    with tarfile.open("wheelhouse/plain-1.0.tar.gz") as archive:
        assert "plain-1.0/mine.h" in archive.getnames()
    assert manywheel_json("build", "sdist")["sdist"] == "dist/plain-1.0.tar.gz"


def test_another_repositorys_project_is_built_and_tested(checkout, tmp_path, monkeypatch):
    neutral_git(monkeypatch, tmp_path)
    write(Path(), {"check.py": "import plain"})
    for command in (["init"], ["add", "--all"], ["commit", "--message=First"], ["tag", "v1.0"]):
        git(*command)
    url = Path.cwd().as_uri()
    write(tmp_path, {"mine/hook.sh": 'test -f "$MANYWHEEL_PROJECT/plain.c"'})
    monkeypatch.chdir(tmp_path / "mine")
    rest = "hooks: {before_build: sh hook.sh}\ntest:\n  command: python {project}/check.py"
    checkout(f"source: git+{url}@v1.0\n{rest}")
    assert run()[CPU]["file"].startswith("wheelhouse/plain-1.0+cpu-")


def test_files_that_the_build_writes_can_be_bundled_by_their_relative_paths(checkout):
    hook = "hooks: {before_build: 'mkdir out; echo \"int x;\" | cc -shared -xc - -o out/libplugin.so'}"
    checkout(f"{hook}\nrepair: {{include: out/libplugin.so}}")
    assert any("libplugin" in name for name in members(run()[CPU]["file"]))


def test_a_wheel_that_needs_its_build_folder_fails_and_an_earlier_one_is_pointed_out(checkout):
    checkout("hooks: {before_build: 'test ! -e out'}")
    run("-w", "out")
    opening = (
        'PyInit_plain(void) { if (!fopen(SOURCE "/plain.c", "r")) return PyErr_SetFromErrno(PyExc_OSError);'
    )
    write(Path(), {"plain.c": Path("plain.c").read_text().replace("PyInit_plain(void) {", opening)})
    macro = '["plain.c"], define_macros=[("SOURCE", json.dumps(os.getcwd()))]'
    write(Path(), {"setup.py": Path("setup.py").read_text().replace('["plain.c"]', macro)})
    findings = run("-w", "out", expect=1)[CPU]["findings"]
    assert [finding["code"] for finding in findings] == ["stale-wheel", "import-failed"]
    assert Path(".manywheel", CPU, "source/plain.c").exists()


def test_a_shared_wheel_is_built_and_tested_with_the_pythons_that_are_there(checkout):
    hook = "hooks: {before_test: 'echo GREETING=hello >> $GITHUB_ENV'}\npreflight: {pass_env: GREETING}"
    rest = f"py3_none: true\n{hook}\ntest: {{command: test $GREETING = hello}}"
    checkout(rest, "{accelerator: cpu, image: none}", python=f"{PYTHON}, 3.99")
    write(Path(), {"plain.c": "int answer;", "p.py": ""})
    write(
        Path(),
        {"setup.py": Path("setup.py").read_text().replace("ext_modules", "py_modules=['p'], ext_modules")},
    )
    (row,) = run().values()
    assert "-py3-none-manylinux" in row["file"]
    assert f"was tested with Python {PYTHON}, but not with the missing 3.99" in str(row["findings"])


@pytest.mark.skipif(PYTHON == "3.10", reason="libtpu starts at Python 3.11")
def test_a_device_test_runs_only_when_it_is_asked_for(checkout):
    checkout(targets="{accelerator: xpu}, cpu, tpu")
    write(Path(), {"oneapi/setvars.sh": ""})
    names = [f"py{PYTHON}-{variant}-x86_64" for variant in ("xpu", "tpu")]
    rows = run(*names, "--require-device", env={"ONEAPI_ROOT": Path("oneapi").absolute()}, expect=1)
    causes = [row["findings"][-1]["cause"].partition(":")[0] for row in rows.values()]
    assert causes == ["no xpu device", "no tpu device"]


def test_an_interrupt_stops_the_build_and_a_second_run_is_kept_out_meanwhile(checkout):
    checkout("hooks: {before_build: 'sleep 600 & echo $! > \"$MANYWHEEL_CHECKOUT/pid\"; wait'}")
    command = [sys.executable, "-m", "manywheel", "run", "--image=none"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as running:
        while not (Path("pid").exists() and Path("pid").read_text()):
            assert running.poll() is None
            time.sleep(0.1)
        sleeper = psutil.Process(int(Path("pid").read_text()))
        assert [finding["code"] for finding in run(expect=1)[CPU]["findings"]] == ["build-in-progress"]
        os.kill(running.pid, signal.SIGINT)
    assert running.returncode == 130
    assert not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE
    assert list(Path("wheelhouse").iterdir()) == []
