"""The built-in smoke script, on the published CPU torch: as it is, and with faults planted in it."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from manywheel.catalog import variants
from manywheel.deps.torch import TorchBuild, torch_mismatch
from manywheel.preflight import smoke_torch
from tests.support.inputs import WHEELS, published
from tests.support.project import Installed
from tests.support.tools import REPOSITORY, run, tool

SCRIPT = REPOSITORY / "manywheel/preflight/smoke_torch.py"
EAGER = {f"cpu/{name}" for name in ("matmul", "convolution", "linalg", "sdpa-math", "sdpa-flash")}
QUICK = {"cpu/import", "cpu/version", "cpu/threads", *EAGER}
COMPILED = {f"cpu/compile-{name}" for name in ("sdpa-kernel", "grad-sdpa", "flex-attention")}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    wheel = published("torch-2.13.0+cpu-*")
    installed = Installed(tmp_path_factory.mktemp("smoke") / "env")
    offline = ["--offline", "--no-cache", "--no-config", "--no-index", "--find-links", WHEELS]
    run(tool("uv"), "pip", "install", "--python", installed.python, *offline, wheel)
    yield installed
    shutil.rmtree(installed.folder)


def smoke(python, fault="", label="", compiler=False, expect=0):
    """Run the script, and return each check's last record. `fault` is code that runs before the script."""
    here = Path.cwd()
    (here / "sitecustomize.py").write_text(fault)
    (here / "tmp").mkdir()
    variables = {
        "PATH": os.environ["PATH"] if compiler else here,
        "HOME": here,
        "TMPDIR": here / "tmp",
        "PYTHONPATH": here,
        "MANYWHEEL_LABEL": label,
        "MANYWHEEL_SMOKE_RESULTS": here / "results",
    }
    run(python, SCRIPT, env=variables, expect=expect)
    records = [json.loads(line) for line in (here / "results").read_text().splitlines()]
    assert all(record.keys() == {"name", "status", "detail", "seconds"} for record in records)
    last = {record["name"]: record for record in records}
    assert [(record["name"], record["status"]) for record in records[::2]] == [(n, "started") for n in last]
    return last


def having(status, results):
    return {name for name, record in results.items() if record["status"] == status}


def test_importing_the_script_runs_nothing():
    code = "import sys, manywheel.preflight.smoke_torch; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout == "False\n"


def test_a_torch_that_does_not_import_is_one_printed_failure(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libtorch.so is missing')")
    lines = run(sys.executable, SCRIPT, env={"PYTHONPATH": tmp_path}).stdout.splitlines()
    started, failed = map(json.loads, lines)
    assert (started["status"], failed["name"], failed["status"]) == ("started", "cpu/import", "failed")
    assert failed["detail"] == "ImportError: libtorch.so is missing"


@pytest.mark.large
def test_a_working_torch_passes_everything(installed, tmp_path):
    tool("g++")
    results = smoke(installed.python, compiler=True)
    assert having("passed", results) == QUICK | COMPILED
    assert having("not run", results) == {"cpu/sdpa-efficient", "cpu/sdpa-cudnn"}
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_working_torch_passes_all_that_needs_no_compiler(installed):
    results = smoke(installed.python)
    assert (having("passed", results), having("failed", results)) == (QUICK, set())
    assert all("no C++ compiler" in results[name]["detail"] for name in COMPILED)


WRONG_NUMBERS = """
import torch
from torch.nn import functional

def skewed(function, change=lambda result: result * 1.001):
    return lambda *arguments, **options: change(function(*arguments, **options))

def only_backward(result):
    return result + (result - result.detach()) * 0.001

torch.matmul = skewed(torch.matmul)
functional.conv2d = skewed(functional.conv2d, lambda result: result * torch.nan)
torch.linalg.cholesky = skewed(torch.linalg.cholesky)
functional.scaled_dot_product_attention = skewed(functional.scaled_dot_product_attention, only_backward)
real = torch.compile  # eager flex_attention calls it too, and names a backend
torch.compile = lambda function, **how: real(function, **how) if "backend" in how else skewed(function)
torch.set_num_threads = lambda count: None
"""


def test_every_check_notices_a_small_error(installed):
    tool("g++")
    results = smoke(installed.python, WRONG_NUMBERS, compiler=True)
    assert having("failed", results) == {"cpu/threads", *EAGER, *COMPILED}
    assert all("is off by" in results[name]["detail"] for name in EAGER | COMPILED)
    assert "gradient 0" in results["cpu/sdpa-flash"]["detail"]
    assert "asked for" in results["cpu/threads"]["detail"]


@pytest.mark.parametrize(
    ("label", "build", "backend", "status"),
    [
        ("cu130", "", "cuda", "failed"),
        ("xpu", "", "xpu", "failed"),
        ("cu130.torch2.13", "cuda = '13.0'", "cuda", "passed"),
        ("rocm7.1", "hip = '7.14.0'", "rocm", "failed"),
    ],
)
def test_the_label_is_compared_with_no_device(installed, label, build, backend, status):
    results = smoke(installed.python, build and f"import torch; torch.version.{build}", label)
    assert results["cpu/version"]["status"] == status
    assert having("failed", results) <= {"cpu/version"}
    on_device = {name for name in results if not name.startswith("cpu/")}
    assert f"{backend}/sdpa-flash" in on_device
    assert on_device <= having("not run", results)
    assert all(results[name]["detail"].startswith(f"no {backend} device") for name in on_device)


def version_check(monkeypatch, label, torch_label, built_for, parsed):
    """Return the status of cpu/version. `parsed` passes the label as preflight does, and not as by hand."""
    monkeypatch.setattr(smoke_torch, "torch", SimpleNamespace(__version__=f"2.14.0+{torch_label}"))
    monkeypatch.setattr(smoke_torch, "built_for", lambda: built_for)
    monkeypatch.setenv("MANYWHEEL_LABEL", label)
    if parsed:
        monkeypatch.setenv("MANYWHEEL_ACCELERATOR", variants.accelerator_name(label))
        monkeypatch.setenv("MANYWHEEL_ACCELERATOR_VERSION", variants.accelerator_version(label))
    try:
        smoke_torch.check_version()
    except smoke_torch.NotRun:
        return "not run"
    except AssertionError:
        return "failed"
    return "passed"


BUILDS = {
    "cpu": ("cpu", ""),
    "xpu": ("xpu", ""),
    "cu128": ("cuda", "12.8"),
    "cu130": ("cuda", "13.0"),
    "cu132": ("cuda", "13.2"),
    "rocm7.1": ("rocm", "7.1.1"),
    "rocm7.14": ("rocm", "7.14.0"),
}


@pytest.mark.parametrize("parsed", [True, False])
def test_the_script_and_manywheel_agree_on_which_torch_fits(monkeypatch, parsed):
    for label in [*BUILDS, "pt214cu130", "rocm7.1.torch2.14"]:
        for torch_label, built_for in BUILDS.items():
            mismatch = torch_mismatch(variants.parse(label), TorchBuild("2.14", variants.parse(torch_label)))
            status = version_check(monkeypatch, label, torch_label, built_for, parsed)
            assert status == ("failed" if mismatch else "passed"), (label, torch_label)


@pytest.mark.parametrize("parsed", [True, False])
@pytest.mark.parametrize(
    ("label", "torch_label", "build", "status"),
    [
        ("", "cu130", "cu130", "passed"),
        ("", "cu130", "cu132", "failed"),  # torch's own label must be exact
        ("cu130", "cu130", "cu132", "failed"),
        ("", "cpu", "cu130", "failed"),
        ("", "git0a1b2c3", "cu130", "not run"),
        ("mine", "cu130", "cu130", "not run"),
        ("cu13", "cu132", "cu132", "passed"),
        ("cu13", "cu128", "cu128", "failed"),
    ],
)
def test_torchs_own_label_and_incomplete_labels(monkeypatch, label, torch_label, build, status, parsed):
    assert version_check(monkeypatch, label, torch_label, BUILDS[build], parsed) == status


def test_a_second_openmp_runtime_fails(installed, tmp_path):
    copy = shutil.copy(installed.site / "torch/lib/libgomp.so.1", tmp_path / "libgomp-0a1b2c3d.so.1")
    results = smoke(installed.python, f"import ctypes, torch; ctypes.CDLL({str(copy)!r})")
    assert having("failed", results) == {"cpu/threads"}
    assert str(copy) in results["cpu/threads"]["detail"]


REFUSALS = """
import torch

def refuse(message):
    def function(*arguments, **options):
        raise RuntimeError(message)
    return function

torch.nn.functional.scaled_dot_product_attention = refuse("No available kernel. Aborting execution.")
torch.compile = refuse("torch.compile is not supported on Python 3.15+")
"""


def test_a_kernel_that_should_work_fails_but_an_unsupported_python_does_not(installed):
    tool("g++")
    results = smoke(installed.python, REFUSALS, compiler=True)
    assert having("failed", results) == {"cpu/sdpa-math", "cpu/sdpa-flash"}
    assert all("does not support this Python" in results[name]["detail"] for name in COMPILED)


def test_a_crash_leaves_the_name_of_its_check(installed):
    fault = "import os, torch; torch.matmul = lambda *_: os.kill(os.getpid(), 9)"
    results = smoke(installed.python, fault, expect=-signal.SIGKILL)
    assert having("started", results) == {"cpu/matmul"}
