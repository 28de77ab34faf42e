import ctypes.util

import pytest

from manywheel.preflight.system import find_devices
from tests.support.preflight import preflight
from tests.support.sysroots import Sysroot
from tests.support.tools import manywheel

CUDA = "int cuInit(int flags) { return 0; }"
AT_LOAD = "{}\n__attribute__((constructor)) static void start(void) {{ {} }}"


@pytest.fixture(autouse=True)
def no_real_driver():
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has the driver that is to be stubbed")


def link_driver(project, statement, declarations="int cuInit(int);", *flags):
    project.library("libcuda.so.1", code=CUDA)
    flags = [f"-L{project.lib}", "-l:libcuda.so.1", "-Wl,-z,now", *flags]
    project.extension("p/e.so", *flags, code=AT_LOAD.format(declarations, statement))


@pytest.mark.parametrize("arch", ["native", "aarch64"])
def test_absent_drivers_are_stubbed_with_the_symbols_and_versions_in_use(project, arch):
    sysroot = None if arch == "native" else Sysroot(arch)
    project.cc = sysroot.cc if sysroot else project.cc
    (project.root / "versions").write_text("ZE_1 { zeInit; }; ZE_2 { other; } ZE_1;")
    code = "int zeInit(int flags) { return 0; } int other(void) { return 0; }"
    project.library("libze_loader.so.1", f"-Wl,--version-script={project.root}/versions", code=code)
    project.library("libcuda.so.1", code=CUDA)
    source = """int cuInit(int), zeInit(int), other(void);
    int all_refuse(void) { return cuInit(0) == 34 && zeInit(0) == 0x78000001 && other() == 0x78000001; }"""
    links = [f"-L{project.lib}", "-l:libcuda.so.1", "-l:libze_loader.so.1", "-Wl,-z,now"]
    project.files["p/libuser.so"] = project.library("libuser.so", *links, code=source)
    project.files["p/__init__.py"] = (
        "import ctypes; assert ctypes.CDLL(__path__[0] + '/libuser.so').all_refuse()"
    )
    if sysroot:
        report = preflight(project.wheel(sysroot.tag), "--sysroot", sysroot.path, "--installer", "pip")
    else:
        report = preflight(project.wheel())
    assert report["origins"]["libcuda.so.1"] == report["origins"]["libze_loader.so.1"] == "stub"
    assert report["codes"] == ["driver-stub", "driver-stub", "import-side-effect"]


@pytest.mark.parametrize("symbol", ["cublasGone", "cuFileRead"])
def test_a_stub_does_not_hide_a_symbol_that_is_really_missing(project, symbol):
    link_driver(project, f"cuInit(0); {symbol}();", f"int cuInit(int), {symbol}(void);")
    assert f"undefined symbol: {symbol}" in preflight(project.wheel(), expect=1)["causes"]["import-failed"]


def test_a_stub_has_the_debugger_s_api_too(project):
    link_driver(project, "cuInit(0); cudbgGetAPI();", "int cuInit(int), cudbgGetAPI(void);")
    assert preflight(project.wheel())["origins"]["libcuda.so.1"] == "stub"


def test_an_import_that_needs_the_device_is_not_tested(project):
    link_driver(project, "if (cuInit(0)) abort();")
    assert (
        "against a stub of libcuda.so.1"
        in preflight(project.wheel(), expect=3)["causes"]["import-not-tested"]
    )


def test_smoke_checks_get_the_real_driver_or_none(project):
    link_driver(project, "cuInit(0);")
    project.library("libother.so")
    script = project.root / "use.py"
    script.write_text("import os, p.e\nassert os.listdir(os.environ['LD_LIBRARY_PATH']) == ['libcuda.so.1']")
    report = preflight(project.wheel(), "--smoke", script, expect=3)
    assert (report["origins"]["libcuda.so.1"], report["checks"]) == ("stub", {"use.py": "not run"})
    report = preflight(project.wheel(), "--smoke", script, env={"LD_LIBRARY_PATH": project.lib})
    assert (report["origins"]["libcuda.so.1"], report["checks"]) == ("driver", {"use.py": "passed"})


def test_gpus_are_read_from_the_kernel_and_else_from_nvidia_smi(tmp_path, monkeypatch):
    files = {
        "proc/driver/nvidia/version": "NVRM version: Open Kernel Module for x86_64  580.82.07  Release",
        "proc/driver/nvidia/gpus/0000:01:00.0/information": "Model: \t\t NVIDIA H100\nIRQ: 1",
        "sys/module/amdgpu/version": "6.12.12",
        "sys/bus/pci/devices/1/vendor": "0x1002",
        "sys/bus/pci/devices/1/class": "0x120000",
        "sys/bus/pci/devices/1/device": "0x74a1",
        "sys/bus/pci/devices/2/vendor": "0x8086",
        "sys/bus/pci/devices/2/class": "0x060000",
        "bin/nvidia-smi": "#!/bin/sh\necho 'NVIDIA L4, 570.1'",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    assert find_devices(tmp_path) == (
        "NVIDIA 580.82.07, amdgpu 6.12.12",
        ("NVIDIA H100", "AMD device 0x74a1"),
    )
    assert find_devices(tmp_path / "empty") == ("NVIDIA 570.1", ("NVIDIA L4",))
    monkeypatch.setattr("manywheel.preflight.system._NVIDIA_SMI_SECONDS", 0.1)
    (tmp_path / "bin/nvidia-smi").write_text("#!/bin/sh\nexec /bin/sleep 60")
    assert find_devices(tmp_path / "empty") == ("", ())


def test_the_report_speaks_of_gpus_only_for_a_wheel_that_has_to_do_with_them(project):
    def speaks_of_gpus(*flags):
        return "GPUs" in manywheel("preflight", project.wheel(), "--installer", "uv", *flags).stdout

    project.version = "1+cu130"
    assert speaks_of_gpus()
    project.version = "1+cpu"
    assert not speaks_of_gpus()
    assert speaks_of_gpus("-v")
    link_driver(project, "")
    assert speaks_of_gpus()
