"""What a project's own files say about it, read without running any of them."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from manywheel.catalog.torch import TORCH
from manywheel.errors import InputError
from manywheel.inventory import parse_requirement

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "meson.build", "Cargo.toml")
_NOT_ITS_OWN = (
    "build",
    "dist",
    "third_party",
    "third-party",
    "vendor",
    "external",
    "node_modules",
    "examples",
    "doc",
    "docs",
    "test",
    "tests",
    "benchmarks",
    "samples",
)
_SUFFIXES = {".cu": "cuda", ".hip": "rocm", ".sycl": "xpu"}
_WORDS = {"cuda": r"CUDAExtension|LANGUAGES[^)\n]*\bCUDA\b|enable_language\(CUDA", "xpu": "SyclExtension"}
_USES_TORCH = r"torch\.utils(\.| import )cpp_extension|find_package\(Torch"
# The wheel's tag is what counts: Extension(py_limited_api=True) alone does not set it.
_LIMITED_API = r"""py[_-]limited[_-]api["']?\s*[=:]\s*f?["']?cp3|py-api\s*=\s*["'](cp|py)3|["/]abi3"""


@dataclass(frozen=True)
class Survey:
    name: str
    requires_python: SpecifierSet
    accelerators: tuple[str, ...]  # those that it has code for
    uses_torch: bool
    requires_torch: SpecifierSet
    uses_limited_api: bool


def survey(source: Path) -> Survey:
    texts = {name: _text(source / name) for name in _BUILD_FILES}
    if not ((source / "pyproject.toml").is_file() or (source / "setup.py").is_file()):
        fix = "run it in the project's root, or name the project's folder with --source"
        raise InputError.of("bad-project", "has no pyproject.toml and no setup.py", file=str(source), fix=fix)
    try:
        pyproject = tomllib.loads(texts["pyproject.toml"])
    except tomllib.TOMLDecodeError as problem:
        raise InputError.of("bad-project", str(problem), file=str(source / "pyproject.toml")) from problem
    project = _table(pyproject, "project")
    everything = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(texts.values()))
    name = project.get("name") or _table(pyproject, "tool", "poetry").get("name") or _setting(texts, "name")
    build_torch = _torch_among(_table(pyproject, "build-system").get("requires", ()))
    torch = [*build_torch, *_torch_among(project.get("dependencies", ()))]
    accelerators = {_SUFFIXES[suffix] for suffix in _suffixes(source) if suffix in _SUFFIXES}
    accelerators |= {name for name, words in _WORDS.items() if re.search(words, everything)}
    return Survey(
        name=str(name),
        requires_python=_specifiers(
            str(project.get("requires-python") or _setting(texts, "python_requires"))
        ),
        accelerators=tuple(sorted(accelerators)),
        uses_torch=bool(build_torch or re.search(_USES_TORCH, everything)),
        requires_torch=SpecifierSet(",".join(str(requirement.specifier) for requirement in torch)),
        uses_limited_api=bool(re.search(_LIMITED_API, everything)),
    )


def _torch_among(texts: Iterable[object]) -> list[Requirement]:
    parsed = (parse_requirement(str(text)) for text in texts)
    return [requirement for requirement in parsed if requirement and requirement.name.lower() == TORCH]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _setting(texts: dict[str, str], key: str) -> str:
    """From setup.cfg, or from the call in setup.py, where it may be a constant of that file."""
    if found := re.search(rf"^{key} *[=:] *(.+?)\s*$", texts["setup.cfg"], re.MULTILINE):
        return found[1]
    try:
        tree = ast.parse(texts["setup.py"])
    except (SyntaxError, ValueError):
        return ""
    assignments = (node for node in tree.body if isinstance(node, ast.Assign))
    constants = {ast.unparse(node.targets[0]): node.value for node in assignments}
    calls = (n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("setup"))
    for value in (keyword.value for call in calls for keyword in call.keywords if keyword.arg == key):
        given = constants.get(ast.unparse(value), value)
        if isinstance(given, ast.Constant) and isinstance(given.value, str):
            return given.value
    return ""


def _specifiers(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        return SpecifierSet()


def _suffixes(source: Path) -> Iterator[str]:
    for folder, subfolders, files in os.walk(source):
        subfolders[:] = [
            name
            for name in subfolders
            if not (name.startswith(".") or name in _NOT_ITS_OWN or Path(folder, name, "pyvenv.cfg").exists())
        ]
        yield from (os.path.splitext(file)[1] for file in files)
