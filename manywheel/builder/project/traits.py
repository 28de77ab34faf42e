"""What kind of package a project is: its name, its requirements and the kind of wheel that it builds."""

from __future__ import annotations

import configparser
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from manywheel.builder.project.cmake import CMAKE_LISTS
from manywheel.builder.project.draft import Line, note
from manywheel.builder.project.files import INCLUDES_END_BY, PYPROJECT, SOURCE_SUFFIXES, Place, strings, table
from manywheel.builder.project.setup_py import SETUP_PY
from manywheel.builder.project.switches import BuildScripts
from manywheel.builder.project.trace import Sign, Trace
from manywheel.catalog.variants import TORCH
from manywheel.wheel.scan import parse_requirement

_USES_TORCH = r"torch\.utils(\.| import )cpp_extension|find_package\(\s*Torch"
# These set the wheel's abi3 tag. Extension(py_limited_api=True) alone does not.
_ABI3_TAG = re.compile(r"""py[_-]limited[_-]api["']?\]?\s*[=:]\s*f?["']?cp3(\d*)|["/]abi3(?:-py3(\d+))?\b""")
_PYTHON_HEADER = re.compile(
    r'include\s*[<"](Python\.h|pybind11/|nanobind/|boost/python|torch/(extension|python))'
)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_PYTHON_IN_CMAKE = (
    r"(?i)python\w*_add_|pybind11|nanobind|swig|cython|Python\w*::|Development|Python\w*_INCLUDE"
)
_STRIPS = r"-Wl,-[sS]\b|-strip-(all|debug)|-g0\b|[\"'](-s|strip)[\"']"
_COMES_WITH_SETUPTOOLS = ("setuptools", "distutils", "pkg_resources")
# The distribution for each module that build scripts often import. Another module's name may be anybody's.
_BUILD_TOOLS = {
    **{
        name: name
        for name in ("cffi", "cmake", "jinja2", "nanobind", "ninja", "numpy", "packaging", "psutil")
    },
    **{
        name: name for name in ("pybind11", "requests", "setuptools_rust", "setuptools_scm", "tomli", "wheel")
    },
    "Cython": "cython",
    "skbuild": "scikit-build",
    "yaml": "pyyaml",
}


class ProjectTraits:
    """What a project's files reveal about its package."""

    def __init__(self, scripts: BuildScripts) -> None:
        self._scripts, self._files = scripts, scripts.files
        self._project = table(self._files.pyproject, "project")

    @property
    def name(self) -> str:
        """The distribution's name, or "" if only running setup.py would tell."""
        poetry = table(self._files.pyproject, "tool", "poetry")
        recorded = re.search(r"^Name: *(\S+)", self._files.text("PKG-INFO"), re.MULTILINE)
        stated = self._project.get("name") or poetry.get("name") or self._setup_value("metadata", "name")
        return str(stated or (recorded[1] if recorded else ""))

    @property
    def requires_python(self) -> SpecifierSet:
        """The Pythons that the project supports."""
        with suppress(InvalidSpecifier):
            stated = self._project.get("requires-python") or self._setup_value("options", "python_requires")
            return SpecifierSet(str(stated))
        return SpecifierSet()

    @cached_property
    def dependencies(self) -> list[Requirement]:
        """What the wheel requires."""
        in_setup = self._setup_value("options", "install_requires")
        listed = in_setup.split("\n") if isinstance(in_setup, str) else strings(in_setup)
        return requirements([*strings(self._project.get("dependencies")), *listed])

    @cached_property
    def build_requirements(self) -> list[Requirement]:
        """What pyproject.toml requires for a build."""
        return requirements(strings(table(self._files.pyproject, "build-system").get("requires")))

    @cached_property
    def torch_in_build(self) -> Place | None:
        """Where the build uses torch, if it does."""
        imports = (mark.place for mark in self._scripts.everything.found(Sign.IMPORT) if mark.text == TORCH)
        place = self._files.find(_USES_TORCH, SETUP_PY, *self._cmake_files) or next(imports, None)
        if not place and TORCH in names_of(self.build_requirements):
            return self._files.find(rf"[\"']{TORCH}\b", PYPROJECT) or Place(PYPROJECT)
        return place

    @property
    def requires_torch(self) -> SpecifierSet:
        """The torch versions that both the build and the wheel allow."""
        everything = [*self.build_requirements, *self.dependencies]
        return SpecifierSet(
            ",".join(str(item.specifier) for item in everything if item.name.lower() == TORCH)
        )

    def wheel_kind(self, oldest_python: str, trace: Trace, py_api: tuple[str, Place] | None) -> list[Line]:
        """Return the `abi3` or `py3_none` line. `py_api` is cibuildwheel's tag, such as cp312."""
        tag, place = py_api or self._python_tag() or ("", None)
        if tag.startswith("cp3"):
            is_later = int(tag[3:] or 0) > int(oldest_python.rstrip("t").partition(".")[2])
            value = f"3.{tag[3:]}" if is_later else True
            if place and place.file == SETUP_PY and not trace.found(Sign.ABI3_TAG):
                why = f"{place} can use the stable ABI, but only with a switch that is not set here."
                return [Line("abi3", value, why, is_sure=False)]
            return [Line("abi3", value, f"{place} uses the stable ABI")]
        if tag.startswith("py"):
            return [Line("py3_none", True, f"{place} makes one wheel for all Pythons")]
        if place := self._plain_library():
            return [Line("py3_none", True, f"{place} builds a library that does not use Python")]
        return []

    def job_per_python(self) -> list[Line]:
        """Return `build.job_per_python` if half of the GPU sources or more include Python.h."""
        by_name: dict[str, list[str]] = {}
        for path in self._files.sources:
            by_name.setdefault(posixpath.basename(path), []).append(path)
        included_by: dict[str, list[str]] = {}
        causes: dict[str, str] = {}  # why each file depends on Python
        for path in (path for path in self._files.sources if path.endswith((*SOURCE_SUFFIXES, ".hip"))):
            for found in _INCLUDE.finditer(text := self._files.text(path, INCLUDES_END_BY)):
                if _PYTHON_HEADER.search(found[0]):
                    line = text.count("\n", 0, found.start()) + 1
                    causes.setdefault(path, f"{Place(path, line)} includes {found[1]}")
                for header in by_name.get(posixpath.basename(found[1]), ()):
                    if f"/{header}".endswith(f"/{found[1].rpartition('../')[2].removeprefix('./')}"):
                        included_by.setdefault(header, []).append(path)
        waiting = list(causes)
        for header in waiting:
            for path in (path for path in included_by.get(header, ()) if path not in causes):
                causes[path] = causes[header]
                waiting.append(path)
        kernels = [path for path in self._files.sources if path.endswith((".cu", ".hip"))]
        dependent = [path for path in kernels if path in causes]
        if not dependent or 2 * len(dependent) < len(kernels):
            return []
        return [
            Line("job_per_python", True, f"{causes[dependent[0]]}, so each Python compiles its own kernels")
        ]

    def missing_build_requirements(self, traces: Iterable[Trace]) -> list[Line]:
        """Return `build.requires`, for the modules that setup.py imports and pyproject.toml lacks."""
        have = names_of(self.build_requirements) | {TORCH}
        imports = {mark.text: mark.place for trace in traces for mark in trace.found(Sign.IMPORT)}
        known, notes = {}, []
        for module in self.foreign_modules(imports.keys() - {*_COMES_WITH_SETUPTOOLS}):
            name = canonicalize_name(_BUILD_TOOLS.get(module, module))
            if any(re.search(rf"(^|-){re.escape(name)}(-|$)", other) for other in have):
                continue
            if module in _BUILD_TOOLS or name in names_of(self.dependencies):
                known[name] = imports[module]
            else:
                notes.append(
                    note(f"{imports[module]} imports {module}. Add its package to `build.requires`.")
                )
        reasons = [f"imported at {', '.join(map(str, known.values()))}"] if known else []
        if "ninja" not in {*have, *known} and (place := self._files.find(r"\bBuildExtension\b", SETUP_PY)):
            known[canonicalize_name("ninja")] = place
            reasons.append("without ninja, torch compiles one file at a time")
        return [*notes, *([Line("requires", list(known), "; ".join(reasons))] if known else [])]

    def foreign_modules(self, modules: Iterable[str]) -> list[str]:
        """Return those modules that are neither the project's own nor in the standard library, sorted."""
        paths = (path.removesuffix(".py") for path in self._files.sources if path.endswith(".py"))
        own = {part for path in paths for part in path.split("/")}
        return sorted({*modules} - own - sys.stdlib_module_names - {"tomllib", "imp", ""})

    def strip(self, flags: str) -> list[Line]:
        """Return `repair.strip` if setuptools compiles the extensions. `flags` are cibuildwheel's."""
        marks = self._scripts.everything.found(Sign.BINARY)
        compiled = (
            mark.place for mark in marks if mark.place.file.endswith(".py") and "Rust" not in mark.text
        )
        place = next(compiled, None) or self._files.find(r"\bext-modules\b", PYPROJECT)
        if not place or re.search(_STRIPS, flags) or self._files.find(_STRIPS, SETUP_PY):
            return []
        return [Line("strip", True, f"setuptools compiles the extension at {place} with Python's -g")]

    @cached_property
    def _cmake_files(self) -> list[str]:
        paths = self._files.sources
        return [path for path in paths if posixpath.basename(path) == CMAKE_LISTS or path.endswith(".cmake")]

    def _setup_value(self, section: str, key: str) -> object:
        """Read an argument of setup(), or the same key in setup.cfg."""
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error):
            parser.read_string(self._files.text("setup.cfg"))
        return self._scripts.everything.setup_keywords.get(key) or parser.get(section, key, fallback="")

    def _python_tag(self) -> tuple[str, Place] | None:
        """Return a tag such as cp312 or py3 that the project gives its wheel, and where it does that."""
        tools = table(self._files.pyproject, "tool")
        overrides = table(tools, "scikit-build").get("overrides")
        for settings in (tools.get("scikit-build"), *(overrides if isinstance(overrides, list) else ())):
            tag = table(settings, "wheel").get("py-api")
            if re.fullmatch(r"cp3\d+|py[\d.py]+", str(tag)) and "env" not in table(settings, "if"):
                return str(tag), self._files.find(r"\bpy-api\b", PYPROJECT) or Place(PYPROJECT)
        if place := self._files.find(r"\blimited_api\s*:", "meson.build"):
            return ("cp3", place) if table(tools, "meson-python").get("limited-api") is True else None
        for name in (SETUP_PY, "setup.cfg", "Cargo.toml", PYPROJECT):
            for place, line in self._files.lines(name):
                # cibuildwheel's settings may be for another platform, so they are read elsewhere.
                if (found := _ABI3_TAG.search(line)) and not re.search("abi3audit|--py-limited", line):
                    return f"cp3{found[1] or found[2] or ''}", place
        place = self._files.find(r"""["']py[23][\w.]*["']\s*,\s*["']none["']""", SETUP_PY)
        return ("py3", place) if place else None

    def _plain_library(self) -> Place | None:
        """Return where CMake builds a shared library, if nothing in the project is an extension module."""
        marks = self._scripts.everything.found(Sign.BINARY)
        if not marks or any(mark.text not in ("add_library", "add_executable") for mark in marks):
            return None
        if self.torch_in_build or self._files.find(_PYTHON_IN_CMAKE, *self._cmake_files):
            return None
        return None if any(self._binding_sources()) else marks[0].place

    def _binding_sources(self) -> Iterator[str]:
        for path in self._files.sources:
            is_source = path.endswith(SOURCE_SUFFIXES)
            if path.endswith((".pyx", ".rs", ".i")) or (
                is_source and _PYTHON_HEADER.search(self._files.text(path, INCLUDES_END_BY))
            ):
                yield path


def requirements(texts: Iterable[str]) -> list[Requirement]:
    """Parse requirements, leaving out the texts that are none."""
    return [requirement for requirement in map(parse_requirement, texts) if requirement]


def names_of(listed: Iterable[Requirement]) -> set[str]:
    """Return the normalised names of the distributions that are required."""
    return {canonicalize_name(requirement.name) for requirement in listed}
