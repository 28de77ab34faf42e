"""The generated preload module, in the install layouts where an RPATH does not work."""

import ast
import shutil

import pytest

from manywheel.repair.runtimes.preload import with_first_statement
from tests.support import providers
from tests.support.project import Installed, members

CU13 = "nvidia/cu13/lib"
NAME = "libnvjpeg.so.13"


@pytest.fixture
def linked(project):
    """A repaired wheel, its provider, and a folder with a stale copy of the library."""
    provider = providers.provider(project.root, "nvidia-nvjpeg", "13.0.1", {f"{CU13}/{NAME}": {"value": 7}})
    stale = project.library(NAME, value=-1, folder=project.root / "stale")
    project.files["p/__init__.py"] = "from .e import value"
    project.extension(needs=[stale], rpath="")
    return project.repair()["path"], provider.path, stale


def test_provider_in_another_site_folder_wins_over_a_stale_copy(project, linked):
    wheel, provider, stale = linked
    other = Installed(project.root / "other", provider)
    installed = project.install(wheel)
    (installed.site / "other.pth").write_text(str(other.site))
    (installed.site / "nvidia").mkdir()
    (installed.site / "nvidia/__init__.py").write_text("")  # as older NVIDIA wheels have
    assert installed.value("p", env={"LD_LIBRARY_PATH": stale.parent}) == 7
    assert installed.mapped("import p", "libnvjpeg", env={"LD_LIBRARY_PATH": stale.parent}) == [
        other.site / CU13 / NAME
    ]


def test_a_soname_that_is_mapped_already_is_kept(project, linked):
    wheel, provider, stale = linked
    assert project.install(wheel, provider).mapped(
        f"import ctypes; ctypes.CDLL('{stale}'); import p", NAME
    ) == [stale]


def test_the_system_serves_when_the_provider_is_absent(project, linked):
    wheel, _, stale = linked
    installed = project.install(wheel)
    assert installed.value("p", env={"LD_LIBRARY_PATH": stale.parent}) == -1
    message = installed.run("import p", expect=1).stderr.splitlines()[-1]
    assert (
        message == f"ImportError: p.e needs {NAME}, which was not found. "
        "Install it with: pip install 'nvidia-nvjpeg<14,>=13.0'"
    )


def test_libraries_load_leaf_first_with_what_they_open(project):
    blas = {
        f"{CU13}/libcublasLt.so.13": {"value": 10},
        f"{CU13}/libcublas.so.13": {"needs": ["libcublasLt.so.13"]},
    }
    nvrtc = {f"{CU13}/libnvrtc.so.13": {}, f"{CU13}/libnvrtc-builtins.so.13.0": {}}
    wheels = [
        providers.provider(project.root, n, "13.1", libs)
        for n, libs in (("nvidia-cublas", blas), ("nvidia-cuda-nvrtc", nvrtc))
    ]
    project.extension(needs=[wheels[0].lib / "libcublas.so.13"], rpath="")
    stale = project.library("libcublasLt.so.13", value=-100, folder=project.root / "stale").parent
    installed = project.install(project.repair()["path"])
    (installed.site / "other.pth").write_text(str(providers.environment(project.root, *wheels).site))
    assert installed.value(env={"LD_LIBRARY_PATH": stale}) == 11
    assert len(installed.mapped("import p", "libnvrtc")) == 2


def test_the_module_needs_only_the_standard_library_and_hides_no_old_bytecode(project, linked):
    project.files["p/__pycache__/__init__.cpython-311.pyc"] = b"old"
    found = members(project.repair()["path"])
    assert not any(name.endswith(".pyc") for name in found)
    tree = ast.parse(found["p/_manywheel_preload.py"], feature_version=(3, 8))
    imported = {
        getattr(node, "module", None) or node.names[0].name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert imported == {"os", "sys"}


def test_only_the_modules_that_need_a_missing_library_fail(project, linked):
    project.files["p/__init__.py"] = (
        "try:\n from .e import value\nexcept ImportError:\n from .cpu import value"
    )
    project.extension("p/cpu.so", value=3)
    installed = project.install(project.repair()["path"])
    assert installed.value("p") == 3
    installed.run("import importlib.util; assert importlib.util.find_spec('p.e')")


def test_a_namespace_that_wheels_share_is_left_alone(project, linked):
    shared = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
    project.files = {"space/__init__.py": shared, "space/a/__init__.py": ""}
    project.extension("space/a/e.so", needs=[linked[2]], rpath="")
    assert project.repair()["preloads"] == ["space/a/_manywheel_preload.py"]


def test_a_package_inside_a_namespace_is_hooked(project, linked):
    _, provider, stale = linked
    project.files = {"space/inner/__init__.py": ""}
    project.extension("space/inner/sub/e.so", needs=[stale], rpath="")
    report = project.repair()
    assert report["preloads"] == ["space/inner/_manywheel_preload.py"]
    shutil.rmtree(stale.parent)
    assert len(project.install(report["path"], provider).mapped("import space.inner", NAME)) == 1


STARTS = [
    b"",
    b"x = 1",
    b"# only a comment",
    b"#!/usr/bin/python\n# -*- coding: latin-1 -*-\nx = '\xe9'\n",
    b"\n# coding: latin-1\n'''\xe9'''\nx = 1\n",
    b"\xef\xbb\xbf'''doc \xc3\xa9'''\r\nfrom __future__ import annotations\r\nx: y = 1\r\n",
    b"'''doc\n\nmore'''",
    b"('doc'\n 'more')  # why\n\n"
    b"from __future__ import (\n    annotations,\n)\nfrom __future__ import division\nx = 1",
    b"'d\xc3\xa9'; from __future__ import annotations; x = 1\n",
    b"'doc';\nx = 1\n",
    b"r'doc'\rx = 1\r",
    b"'not a docstring'.upper()\nx = 1\n",
    b"b'bytes'\nx = 1\n",
    b"f'{1}'\nx = 1\n",
    b"@staticmethod\ndef f(): pass\n",
    b"'doc'\n'second'\nif True:\n    x = 1\n",
    b"from os import path\n",
    b"\x0c\n'doc' \\\n  'more'\n",
]


@pytest.mark.parametrize("source", STARTS)
def test_the_hook_comes_first_whatever_the_file_starts_with(source):
    changed = with_first_statement(source, "import hook")
    compile(changed, "changed", "exec")
    before, after = ast.parse(source), ast.parse(changed)
    assert ast.get_docstring(after) == ast.get_docstring(before)
    preamble = (ast.get_docstring(before) is not None) + sum(
        getattr(n, "module", "") == "__future__" for n in before.body
    )
    assert ast.unparse(after.body.pop(preamble)) == "import hook"
    assert ast.dump(after) == ast.dump(before)
    assert with_first_statement(changed, "import hook") == changed


def test_the_hook_needs_no_grammar_for_the_rest_of_the_file():
    assert (
        with_first_statement(b"'doc'\nlazy import $ '''", "import hook")
        == b"'doc'\nimport hook\nlazy import $ '''"
    )
