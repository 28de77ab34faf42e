"""When check reports a missing library or symbol as a warning, and when it stays an error."""

import pytest

from tests.check.test_libraries import imports
from tests.support import providers

ERROR, DOUBT = "error missing-library", "warning unverified-library"


@pytest.mark.parametrize(
    ("member", "rpath", "library", "requirement", "seen"),
    [
        ("p/e.so", "$ORIGIN/../lib:$ORIGIN/lib:$ORIGIN/../p.libs:$ORIGIN/..", "libzed.so", "other", ERROR),
        ("p/e.so", "$ORIGIN/../../..:$ORIGIN/../../../../lib", "libzed.so", "other", ERROR),
        ("p/e.so", "$ORIGIN/../nvidia/cu13/lib", "libzed.so", "nvidia-cuda-runtime", ERROR),
        ("p/e.so", "", "libffi.so.8", "cffi", ERROR),
        ("p/e.so", "", "libsixel.so.1", "six", ERROR),
        ("p/e.so", "", "libcore.so", "pydantic-core", ERROR),
        ("p/e.so", "", "libQt5Core.so.5", "PyQt5-Qt5", DOUBT),
        ("p/e.so", "", "libnppc.so.11", "nvidia-npp-cu11", DOUBT),
        ("p/e.so", "$ORIGIN/../../..", "libmpi.so.12", "mpich", DOUBT),
        ("p/e.so", "$ORIGIN/../../..", "libimf.so", "umf", DOUBT),
        ("p/e.so", "$ORIGIN/Qt/lib", "libzed.so", "p-binaries", DOUBT),
        ("p/e.so", "$ORIGIN/../cv2", "libzed.so", "opencv-python", DOUBT),
        ("p/e.so", "$ORIGIN/../other.libs", "libzed.so", "other", DOUBT),
        ("prefix/lib/site/q/e.so", "$ORIGIN/../..", "libzed.so", "other", DOUBT),
    ],
)
def test_an_unread_requirement_needs_a_sign(project, check, member, rpath, library, requirement, seen):
    project.extension(member, needs=[project.library(library)], rpath=rpath)
    report = check(metadata=f"Requires-Dist: {requirement}<0.1\n")
    assert report["seen"] == [f"{seen} {member}"]
    assert requirement.lower() in report["text"]


@pytest.mark.parametrize(
    ("rpath", "requirement", "seen"),
    [("$ORIGIN/../lib", "other", ERROR), ("$ORIGIN/../lib", "zed", DOUBT), ("", "zed", ERROR)],
)
def test_a_script_gets_a_library_only_by_its_search_path(project, check, rpath, requirement, seen):
    project.program("p-1.data/scripts/tool", needs=[project.library("libzed.so")], rpath=rpath)
    assert check(metadata=f"Requires-Dist: {requirement}\n")["seen"] == [f"{seen} p-1.data/scripts/tool"]


LOAD_IT = "import ctypes, p; ctypes.CDLL(p.__path__[0] + '/lib/libzed.so')"
LOAD_ALL = "import ctypes, glob\nfor f in glob.glob(__path__[0] + '/%s/*.so'): ctypes.CDLL(f)"


@pytest.mark.parametrize(
    ("file", "source", "loads"),
    [
        ("p/__init__.py", "import ctypes; ctypes.CDLL('libm.so.6')  # not 'libzed.so'\nsized = 1", False),
        ("p/__init__.py", LOAD_ALL % "plugins", False),
        ("p/tests/conftest.py", LOAD_IT, False),
        ("p/__init__.py", LOAD_ALL % "lib", True),
        ("p/__init__.py", "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libouter.so')", True),
    ],
)
def test_only_code_that_may_load_this_library_counts(project, check, file, source, loads):
    project.files["p/lib/libzed.so"] = zed = project.library("libzed.so")
    project.files["p/lib/libouter.so"] = project.library("libouter.so", needs=[zed], rpath="$ORIGIN")
    project.extension(needs=[zed], rpath="")
    project.extension("p/test/t.so", needs=[zed], rpath="$ORIGIN/../lib")
    project.files[file] = source
    assert check()["seen"] == ["warning load-order p/e.so" if loads else "error unreachable-library p/e.so"]
    assert imports(project) is loads


def test_loading_by_hand_does_not_help_a_library_that_has_no_soname(project, check):
    project.files["p/lib/libzed.so"] = zed = project.library("libzed.so", soname="")
    project.extension(needs=[zed], rpath="")
    project.files["p/__init__.py"] = LOAD_IT
    assert check()["seen"] == ["error unreachable-library p/e.so"]
    assert not imports(project)


@pytest.mark.parametrize(
    ("installed", "cuda", "label", "requirement", "why"),
    [
        ("2.14.1+cpu", None, "", "torch", "is built for cpu"),
        ("2.14.1", "12.8", "+cu130.torch2.14", "torch", "is built for cu128"),
        ("2.13.0", "13.0", "+cu130.torch2.14", "torch", "is built for torch 2.14"),
        ("2.13.0", "13.0", "", "torch>=2.14", "torch>=2.14 is required"),
    ],
)
def test_another_build_of_torch_is_not_read(project, check, installed, cuda, label, requirement, why):
    python = providers.environment(project.root, providers.torch(project.root, installed, cuda)).python
    project.version += label
    project.extension(needs=[project.library(n) for n in ("libc10_cuda.so", "libcudart.so.13")], rpath="")
    report = check("--python", python, "--ignore=no-device-code", metadata=f"Requires-Dist: {requirement}\n")
    assert report["seen"] == ["note assumed", "note provider-not-read"]
    assert f"torch {installed} is installed here, but " in report["text"]
    assert why in report["text"]


@pytest.mark.parametrize("label", ["cpu.torch2.14", "cu130.torch2.14"])
def test_a_build_of_torch_that_fits_the_label_is_read(project, check, label):
    torch = providers.torch(project.root, "2.14.1+cu132", "13.2")
    python = providers.environment(project.root, torch).python
    project.version += f"+{label}"
    project.extension(needs=[torch.lib / "libtorch.so"], rpath="", code="int gone(void);", value="gone()")
    report = check("--python", python, "--ignore=no-device-code", metadata="Requires-Dist: torch\n")
    assert report["seen"] == ["error missing-symbol p/e.so", "note assumed"]
