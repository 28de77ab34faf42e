"""Whether the Pythons that may install a wheel can import its modules."""

import pytest

from tests.check.test_libraries import imports
from tests.support.project import ARCH

PLATFORM = f"manylinux_2_36_{ARCH}"


@pytest.mark.parametrize(
    ("member", "source", "severity"),
    [
        ("p/f.abi3.so", "", "error"),
        ("p/f.so", "from . import f", "error"),
        ("p/f.so", "", "warning"),
        ("p/f.abi3.so", "import ctypes; ctypes.CDLL(__path__[0] + '/f.abi3.so')", "warning"),
        ("p/libf.so", "", None),
    ],
)
def test_a_module_under_another_name(project, check, member, source, severity):
    project.extension()
    project.files |= {member: project.files.pop("p/e.so"), "p/__init__.py": source}
    assert check()["seen"] == ([f"{severity} wrong-module-name {member}"] if severity else [])
    assert severity != "error" or not imports(project, code="import p.f")


def test_a_module_whose_entry_point_is_in_a_library_that_it_links(project, check):
    project.files["p/libreal.so"] = real = project.extension("p/f.so", "-Wl,-soname,libreal.so")
    code = "void PyInit_other(void) {}"
    project.files["p/f.so"] = project.library("f.so", "-xnone", real, code=code, rpath="$ORIGIN")
    assert check()["seen"] == []
    assert imports(project, code="import p.f")


@pytest.mark.parametrize(
    ("requires", "files", "severity"),
    [(">=3.12", {}, "error"), (">=3.12,<3.13", {}, "warning"), (">=3.10", {"p/e.py": ""}, "warning")],
)
def test_a_module_for_one_python_in_a_wheel_for_all(project, check, requires, files, severity):
    member = f"p/e.cpython-312-{ARCH}-linux-gnu.so"
    project.extension(member)
    project.files |= files
    report = check(tag=f"py3-none-{PLATFORM}", metadata=f"Requires-Python: {requires}\n")
    assert report["seen"] == [f"{severity} wrong-python {member}"]


@pytest.mark.parametrize(
    ("python", "requires", "severity"),
    [
        ("cp311-cp311", ">=3.12", "error"),
        ("cp312-abi3", "<3.12", "error"),
        ("cp311-cp311", ">3.11.3", None),
        ("cp38-abi3", ">=3.12", None),
        ("py2.py3-none", "<3", None),
        ("cp311-cp311", "3.11 or so", "warning"),
    ],
)
def test_requires_python_must_leave_a_python_for_the_tag(project, check, python, requires, severity):
    report = check(tag=f"{python}-{PLATFORM}", metadata=f"Requires-Python: {requires}\n")
    assert report["seen"] == ([f"{severity} metadata-mismatch"] if severity else [])
