"""Other architectures, imported for real under qemu-user."""

import shutil

import pytest

from tests.support.inputs import WHEELS
from tests.support.preflight import preflight
from tests.support.project import ARCH, Project
from tests.support.saxpy import build_saxpy
from tests.support.sysroots import Sysroot
from tests.support.tools import unavailable


@pytest.fixture
def s390x():
    return Sysroot("s390x")


def test_pyyamls_published_wheel(s390x, tmp_path):
    pattern = f"[Pp]y[YyAaMmLl]*-{s390x.abi}-*s390x.whl"
    wheel = max(WHEELS.glob(pattern), default=None) or unavailable(f"{pattern} (see ci/fetch_inputs.py)")
    (tmp_path / "use.py").write_text(
        "import sys, yaml\nassert sys.byteorder == 'big' and yaml.load('[1]', yaml.CSafeLoader) == [1]"
    )
    report = preflight(wheel, "--sysroot", s390x.path, "--smoke", "use.py")
    paths = {library["origin"]: library["path"] for library in report["libraries"]}
    assert paths["wheel"].startswith("yaml/_yaml.")
    assert paths["system"].startswith(f"{s390x.path.resolve()}/")
    assert (report["checks"], report["codes"]) == ({"use.py": "passed"}, ["installer-changed"])
    assert (report["system"]["machine"], report["system"]["emulator"][:10]) == ("s390x", "qemu-s390x")


def test_saxpy_cross_built_fails_until_it_is_repaired(s390x, project):
    built = build_saxpy(project.root / "saxpy", env=s390x.build_variables())
    raw = built.rename(built.with_name(f"saxpy-1.0.0-{s390x.tag}.whl"))  # setuptools tags it for the host
    assert preflight(raw, "--sysroot", s390x.path, expect=1)["origins"]["libsaxpy.so.1"] == "borrowed"
    repair = project.repair("--sysroot", s390x.path, "--preflight", wheel=raw)
    assert repair["preflight"]["findings"] == []
    shutil.rmtree(project.root / "saxpy/build")
    (project.root / "use.py").write_text(
        "import saxpy\nassert list(saxpy.saxpy(2, [1, 2], [3, 4])) == [5, 8]"
    )
    flags = ["--sysroot", s390x.path, "--python", "/usr/bin/python3", "--smoke", "use.py"]
    assert preflight(repair["path"], *flags)["checks"] == {"use.py": "passed"}


@pytest.mark.skipif(ARCH == "aarch64", reason="it is not foreign here")
def test_markers_and_origins_are_those_of_the_sysroot(project):
    sysroot = Sysroot("aarch64")
    project.cc = sysroot.cc
    project.files["p/liba.so"] = project.library(
        "liba.so", "-xnone", sysroot.path / "usr/lib/aarch64-linux-gnu/liblzma.so.5"
    )
    project.files["p/__init__.py"] = "import ctypes, q; ctypes.CDLL(__path__[0] + '/liba.so')"
    dependency = Project(project.root, "q").wheel(f"py3-none-manylinux_2_28_{sysroot.arch}")
    requirements = "Requires-Dist: q; platform_machine == 'aarch64'\n"
    requirements += (
        f"Requires-Dist: absent; platform_machine == '{ARCH}' or python_version != '{sysroot.version}'\n"
    )
    wheel = project.wheel(sysroot.tag, requirements)
    report = preflight(wheel, "--sysroot", sysroot.path, "-f", dependency.parent, expect=1)
    assert report["codes"] == ["installer-changed", "borrowed-library"]
    assert (
        f"liblzma.so.5 was loaded from this machine ({sysroot.path.resolve()}/"
        in report["causes"]["borrowed-library"]
    )


def test_without_an_emulator_or_a_sysroot_nothing_is_tested(s390x, project):
    wheel = project.wheel(s390x.tag)
    (finding,) = preflight(wheel, expect=3)["findings"]
    assert "--sysroot" in finding["fix"]
    assert preflight(wheel, "--sysroot", project.root, expect=3)["codes"] == ["no-sysroot-python"]
    assert preflight(wheel, "--sysroot", s390x.path, env={"PATH": ""}, expect=3)["codes"] == ["no-emulator"]


def test_a_sysroot_of_another_architecture_is_named(s390x, project):
    report = preflight(project.wheel("py3-none-linux_riscv64"), "--sysroot", s390x.path, expect=3)
    cause = f"is for riscv64, but the Python in --sysroot {s390x.path} is for s390x"
    assert report["causes"] == {"wrong-sysroot": cause}
