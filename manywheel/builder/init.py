"""Write a first config for `manywheel init`, by reading a project's build files without running them."""

from __future__ import annotations

import ast
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from manywheel.catalog import lanes
from manywheel.catalog.variants import TORCH, series
from manywheel.config import values
from manywheel.errors import InputError
from manywheel.options.kinds import BadValue, distribution_name
from manywheel.text import decode
from manywheel.wheel.scan import parse_requirement

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SCHEMA_FILE = "manywheel.schema.json"
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "meson.build", "Cargo.toml")
# GPU sources in these folders do not show that the project itself is built for a GPU.
_SKIPPED_FOLDERS = (
    *("build", "dist", "third_party", "third-party", "vendor", "external", "node_modules"),
    *("examples", "doc", "docs", "test", "tests", "benchmarks", "samples"),
)
_SUFFIXES = {".cu": "cuda", ".hip": "rocm", ".sycl": "xpu"}
_WORDS = {"cuda": r"CUDAExtension|LANGUAGES[^)\n]*\bCUDA\b|enable_language\(CUDA", "xpu": "SyclExtension"}
_USES_TORCH = r"torch\.utils(\.| import )cpp_extension|find_package\(Torch"
# These set the wheel's abi3 tag. Extension(py_limited_api=True) alone does not.
_LIMITED_API = r"""py[_-]limited[_-]api["']?\s*[=:]\s*f?["']?cp3|py-api\s*=\s*["'](cp|py)3|["/]abi3"""


@dataclass(frozen=True)
class ProjectTraits:
    """What a project's files reveal about how it is built."""

    name: str
    requires_python: SpecifierSet
    accelerators: tuple[str, ...]  # the accelerators that it has source code for
    uses_torch: bool
    requires_torch: SpecifierSet
    uses_limited_api: bool


def starter_config(source: str, project: str | None) -> str:
    """Return the text of a config for the project in `source`. `project` overrides its name."""
    try:
        source = values.source(source)
        found = _read_project(Path(source))
        if not (project or found.name):
            cause = "the project's name cannot be read without running its setup.py"
            raise InputError.of("bad-project", cause, file=source, fix="give it with --project")
        project = distribution_name(project or found.name)
    except BadValue as problem:
        raise InputError.of("usage", str(problem), fix=problem.fix) from None
    install_from = _install_source()
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        "# After an edit, run `manywheel workflows`. `manywheel matrix` lists the builds.",
        "format: 1",
        f"project: {_scalar(project)}",
        *([f"source: {_scalar(source)}"] if source != "." else []),
        "# Where the workflows install manywheel from. `manywheel` on PyPI is an unrelated project.",
        f"install_from: {_scalar(install_from)}"
        if install_from
        else "# install_from: git+https://HOST/manywheel@COMMIT",
        f"python: [{', '.join(_pythons(found))}]",
        *(["abi3: true"] if found.uses_limited_api else []),
        *([f"torch: [{_torch(found)}]"] if found.uses_torch else []),
        "targets:",
        *(f"  - {target}" for target in _targets(found)),
        "build: {sccache: false} # true caches compilations, once sccache is installed",
    ]
    return "\n".join(lines) + "\n"


def _read_project(source: Path) -> ProjectTraits:
    texts = {name: _text(source / name) for name in _BUILD_FILES}
    if not ((source / "pyproject.toml").is_file() or (source / "setup.py").is_file()):
        fix = "run this command in the project's root, or name the project's folder with --source"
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
    return ProjectTraits(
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
    return decode(path.read_bytes()) if path.is_file() else ""


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _setting(texts: dict[str, str], key: str) -> str:
    """Read a setting from setup.cfg, or from the setup() call, where it may be a module-level constant."""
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
            if not (
                name.startswith(".") or name in _SKIPPED_FOLDERS or Path(folder, name, "pyvenv.cfg").exists()
            )
        ]
        yield from (os.path.splitext(file)[1] for file in files)


def _pythons(found: ProjectTraits) -> list[str]:
    catalog = lanes.load()
    torch = catalog.torch.get(series(_torch(found))) if found.uses_torch else None
    usual = [python for python in (torch or catalog).pythons if not python.endswith("t")]
    # Any release of that series will do: >=3.10.2 does not rule out 3.10.
    fitting = [python for python in usual if any(f"{python}.{n}" in found.requires_python for n in (0, 99))]
    if not fitting:
        cause = f"the project requires Python {found.requires_python}, and manywheel knows {', '.join(usual)}"
        raise InputError.of("bad-project", cause)
    return fitting


def _torch(found: ProjectTraits) -> str:
    """Return the newest torch that the project allows, with a patch number if the project pins one."""
    for specifier in found.requires_torch:
        if specifier.operator == "==" and re.fullmatch(r"\d+\.\d+(\.\d+|\.\*)?", specifier.version):
            return specifier.version.removesuffix(".*")
    known = sorted(lanes.load().torch, key=Version, reverse=True)
    return next((v for v in known if any(f"{v}.{n}" in found.requires_torch for n in (0, 99))), known[0])


def _targets(found: ProjectTraits) -> list[str]:
    """List one target for each accelerator that the project has code for, or else a CPU target.

    A project with GPU code gets no CPU target, because it may not build without a GPU toolkit.
    """
    catalog = lanes.load()
    targets = []
    for accelerator in (catalog.accelerators[name] for name in found.accelerators):
        usual = catalog.torch.get(
            series(_torch(found)), catalog.torch[max(catalog.torch, key=Version)]
        ).variants
        versions = [version for version in accelerator.toolkits if accelerator.label(version) in usual]
        oldest_of_each_major = {version.partition(".")[0]: version for version in reversed(versions)}
        listed = f", version: [{', '.join(reversed(oldest_of_each_major.values()))}]" * accelerator.versioned
        targets.append(f"{{accelerator: {accelerator.name}{listed}}}")
    return targets or ["{accelerator: cpu, arch: [x86_64, aarch64]}"]


def _install_source() -> str:
    """Return the URL that this manywheel was installed from, if a CI runner can install from it too."""
    try:
        origin = json.loads(metadata.distribution("manywheel").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return ""
    url = urlsplit(origin.get("url", ""))
    if url.scheme != "https" or url.username or url.query:
        return ""
    vcs = origin.get("vcs_info")
    return f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}" if vcs else str(url.geturl())


def _scalar(text: str) -> str:
    """Return text as a YAML scalar, quoted if it has to be."""
    is_plain = re.fullmatch(r"\w([\w./+:@-]*\w)?", text, re.ASCII) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
