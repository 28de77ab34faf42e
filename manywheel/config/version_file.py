"""Find and replace the version number in a project's source, without running any of its code.

Python, TOML and setup.cfg are parsed, so that a dependency's version is never taken for the project's.
"""

from __future__ import annotations

import ast
import configparser
import contextlib
import posixpath
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import tomli
from packaging.version import Version

from manywheel.config.model import Config
from manywheel.errors import InputError
from manywheel.text import decode

_VERSION = r"(?P<version>\d[\w.!+-]*)"
_WHOLE_FILE = re.compile(rf"\A\ufeff?\s*v?{_VERSION}\s*\Z")
_VARIABLES = ("__version__", "version", "VERSION")
_ASSIGNMENT = re.compile(
    rf"""(?:^|[(,\ufeff])[ \t]*(?:{"|".join(_VARIABLES)})(?: *: *str)?[ \t]*=[ \t]*["']?{_VERSION}""",
    re.MULTILINE,
)
_PROJECT_CALL = re.compile(
    rf"""^\s*project\s*\([^)]*?\bversion[\s:]+["']?{_VERSION}""", re.MULTILINE | re.IGNORECASE
)
_QUOTED_OR_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|#\[\[.*?\]\]|#[^\n]*""", re.DOTALL)
_VERSION_KEYS = ("project.version", "tool.poetry.version", "package.version", "workspace.package.version")
# The settings by which build backends name the file, or the module's variable, that has the version.
_FILE_KEYS = (
    *("tool.setuptools.dynamic.version.file", "tool.hatch.version.path", "tool.pdm.version.path"),
    *("tool.scikit-build.metadata.version.input",),
)
_ATTRIBUTE_KEY = "tool.setuptools.dynamic.version.attr"
_IN_A_PACKAGE = ("__init__.py", "_version.py", "version.py", "__about__.py", "__version__.py")
_FROM_TAGS = re.compile("setuptools.scm|hatch.vcs|versioneer|use_scm_version")
_MOST_PLACES = 100  # where a file's version is written that often, the rest are not tried
_MOST_STEPS, _MOST_VALUES = (
    7,
    3,
)  # how far a Python expression is followed, and into how many values each time


class Stated(NamedTuple):
    """A version as a file spells it, and where in the file's text it starts."""

    text: str
    start: int


class Files(NamedTuple):
    """A project's files, on disk or in a commit. Paths start at the repository's root."""

    text: Callable[[str], str]  # empty if there is no such file
    matching: Callable[[str], list[str]]  # the paths that match a glob

    @classmethod
    def below(cls, root: Path) -> Files:
        """Return the files in a folder."""
        return cls(
            lambda name: decode((root / name).read_bytes()) if (root / name).is_file() else "",
            lambda glob: sorted(path.relative_to(root).as_posix() for path in root.glob(glob)),
        )


def locate(config: Config, root: Path = Path()) -> Path | None:
    """Return the file that states the project's version, or None if none does, as with setuptools-scm."""
    return next((root / name for name in stating_files(config, Files.below(root))), None)


def stating_files(config: Config, files: Files) -> tuple[str, ...]:
    """Return the files that the config names, or else the one that the build takes the version from."""
    if config.release.version_files:
        return config.release.version_files
    return next(((name,) for name in _candidates(config, files) if find(files.text(name), name)), ())


def copies_of(version: str, config: Config, files: Files) -> list[str]:
    """List the usual files that state this version, whether or not the build reads them."""
    others = [
        *_in_packages(config, files, "*"),
        *(_inside(config, name) for name in ("docs/conf.py", "doc/conf.py", "uv.lock", "Cargo.lock")),
    ]
    named = (
        (name, find(files.text(name), name)) for name in dict.fromkeys([*_candidates(config, files), *others])
    )
    return [name for name, stated in named if stated and Version(stated.text) == Version(version)]


def read(path: Path) -> Version:
    """Return the version that a file states."""
    try:
        return Version(require(decode(path.read_bytes()), str(path)).text)
    except OSError as problem:
        raise InputError.of("version-file", problem.strerror or str(problem), file=str(path)) from problem


def replace(text: str, name: str, new: str) -> str:
    """Return the text of the file called `name`, with its version replaced."""
    old, start = require(text, name)
    return text[:start] + new + text[start + len(old) :]


def require(text: str, name: str) -> Stated:
    """Find the version in the text of the file called `name`, or raise an error."""
    if found := find(text, name):
        return found
    # A module that the user has named may state it anywhere. But in setup.py, it may be a dependency's.
    is_module = name.endswith(".py") and Path(name).name != "setup.py"
    if is_module and len(matches := _search(text, name)) == 1:
        return matches[0]
    fix = 'name a file that holds only the version, or one that has a line such as version = "1.2.0"'
    raise InputError.of("version-file", "states no version", file=name, fix=fix)


def find(text: str, name: str) -> Stated | None:
    """Find the version in the text of the file called `name`."""
    parse = {".py": _in_python, ".toml": _in_toml, ".cfg": _in_cfg, ".lock": _in_lock}.get(Path(name).suffix)
    if parse and not _WHOLE_FILE.match(text):
        # Python that is newer than ours, or is a template, can only be searched.
        with contextlib.suppress(SyntaxError):
            return _place_of(text, parse)
    return next(iter(_search(text, name)), None)


def _search(text: str, name: str) -> list[Stated]:
    """Find what looks like a version in a file that no parser reads."""
    bare = _QUOTED_OR_COMMENT.sub(lambda part: " " * len(part[0]) if part[0][0] == "#" else part[0], text)
    pattern = _PROJECT_CALL if Path(name).name in ("meson.build", "CMakeLists.txt") else _ASSIGNMENT
    matches = filter(None, [_WHOLE_FILE.match(text), *pattern.finditer(bare)])
    return [Stated(m["version"], m.start("version")) for m in matches if _is_version(m["version"])]


def _place_of(text: str, parse: Callable[[str], object]) -> Stated | None:
    """Find where the version that a parser reads is written. It is the place at which an edit changes it."""
    text = text.replace("\ufeff", "\n", 1) if text.startswith("\ufeff") else text
    version = parse(text)
    if not isinstance(version, str) or not _is_version(version := version.removeprefix("v")):
        return None
    for _, place in zip(range(_MOST_PLACES), re.finditer(re.escape(version), text), strict=False):
        with contextlib.suppress(SyntaxError):
            if (
                str(parse(f"{text[: place.start()]}9{text[place.start() :]}")).removeprefix("v")
                == f"9{version}"
            ):
                return Stated(version, place.start())
    return None


def _in_python(text: str) -> object:
    """Return what the version that `setup()` is given starts with, or else a module's variable for it."""
    tree = _parsed_python(text)
    functions = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    given = _setup_argument(tree, "version")
    callers = [function for function in functions.values() if given and given in ast.walk(function)]

    def start_of(node: ast.AST | None, scopes: Sequence[ast.AST], depth: int) -> str | None:
        """Follow an expression to the version that its value starts with, before any suffix."""
        following: Iterable[ast.AST] = ()
        match node:
            case ast.Constant(value=str(value)):
                return value.rstrip(".+")
            case ast.Name(id=name):
                following = (value for scope in scopes for value in _assigned(scope, name))
            case ast.Call(func=ast.Name(id=name)) if name in functions:
                scopes = [functions[name], tree]
                following = (n.value for n in ast.walk(scopes[0]) if isinstance(n, ast.Return) and n.value)
            case ast.BinOp(left=first) | ast.JoinedStr(values=[first, *_]) | ast.FormattedValue(value=first):
                following = [first]
            case ast.IfExp(body=body, orelse=otherwise):
                following = [body, otherwise]
            case ast.BoolOp(values=values) | ast.Call(func=ast.Attribute(attr="get" | "getenv"), args=values):
                following = values[-1:]  # the default, where a variable of the environment can override it
        found = (start_of(each, scopes, depth - 1) for each in islice(following, _MOST_VALUES * bool(depth)))
        return next((value for value in found if value and _is_version(value)), None)

    variables = (start_of(ast.Name(name), [tree], _MOST_STEPS) for name in _VARIABLES)
    return start_of(given, [*callers, tree], _MOST_STEPS) or next(filter(None, variables), None)


def _assigned(scope: ast.AST, name: str) -> Iterator[ast.expr]:
    """Yield each value that a module or a function gives to a variable, also under `if` or `try`."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from [node.value] * any(getattr(target, "id", "") == name for target in targets)
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _assigned(node, name)


def _parsed_python(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about escapes in strings, which are the project's own matter
        try:
            return ast.parse(text.encode(errors="replace").decode())
        except (ValueError, RecursionError, MemoryError) as problem:
            raise SyntaxError(problem) from None


def _setup_argument(tree: ast.Module, keyword: str) -> ast.expr | None:
    """Return a keyword argument of `setup()`, also if it is passed in a dictionary that has the name too."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    setups = [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "setup"]
    unpacked = {ast.unparse(each.value) for call in setups for each in call.keywords if not each.arg}
    assigned = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
    for given in (*setups, *(node.value for node in assigned if ast.unparse(node.targets[0]) in unpacked)):
        if isinstance(given, ast.Dict):
            pairs = {
                getattr(key, "value", None): value
                for key, value in zip(given.keys, given.values, strict=True)
            }
        else:
            pairs = {each.arg: each.value for each in getattr(given, "keywords", ())}
        if keyword in pairs:
            return pairs[keyword]
    return None


def _in_toml(text: str) -> object:
    return next((value for key in _VERSION_KEYS if isinstance(value := _toml_value(text, key), str)), None)


def _in_lock(text: str) -> object:
    """Return the project's own version in uv.lock or Cargo.lock, where it is the package with no origin."""
    own: tuple[object, ...] = (None, {"editable": "."}, {"virtual": "."})
    packages = (each for each in _toml_value(text, "package") or () if isinstance(each, dict))
    return next((package.get("version") for package in packages if package.get("source") in own), None)


def _toml_value(text: str, key: str) -> Any:
    try:
        value: Any = tomli.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _in_cfg(text: str, key: str = "version") -> str:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
    with contextlib.suppress(configparser.Error):
        parser.read_string(text)
    return parser.get("metadata", key, fallback="")


def _candidates(config: Config, files: Files) -> Iterator[str]:
    """Yield the files that may state the version, likeliest first."""
    pyproject, cfg, script = (
        files.text(_inside(config, n)) for n in ("pyproject.toml", "setup.cfg", "setup.py")
    )
    directive, _, target = (part.strip() for part in _in_cfg(cfg).partition(":"))
    named = [_toml_value(pyproject, key) for key in _FILE_KEYS] + [target] * (directive == "file")
    names = [
        "pyproject.toml",
        *(n for value in named for n in (value if isinstance(value, list) else [value])),
    ]
    for attribute in (_toml_value(pyproject, _ATTRIBUTE_KEY), target * (directive == "attr")):
        if isinstance(attribute, str) and (module := attribute.rpartition(".")[0].replace(".", "/")):
            names += (f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "/__init__.py"))
    names += ("version.txt", "VERSION", "setup.cfg", "setup.py")
    paths = (_inside(config, name) for name in names if isinstance(name, str))
    yield from (path for path in paths if not path.startswith(("/", "../")))
    if _FROM_TAGS.search(pyproject + cfg + script):  # then any other file is generated, or is left over
        return
    builds = [_inside(config, name) for name in ("meson.build", "Cargo.toml", "CMakeLists.txt")]
    yield from [] if script else builds
    if project := config.project or _toml_value(pyproject, "project.name") or _in_cfg(cfg, "name"):
        yield from _stating_packages(config, files, re.sub(r"\W", "_", str(project)).lower())
    # A package with another name counts only if it is alone, since it may be somebody else's.
    stating = _stating_packages(config, files, "*")
    yield from stating if len({posixpath.dirname(name) for name in stating}) == 1 else []
    yield from builds


def _stating_packages(config: Config, files: Files, package: str) -> list[str]:
    """List a package's files that state a version. 0.0.0 only holds the place of one that is worked out."""
    stated = {name: find(files.text(name), name) for name in _in_packages(config, files, package)}
    return [name for name, found in stated.items() if found and any(Version(found.text).release)]


def _in_packages(config: Config, files: Files, package: str) -> list[str]:
    globs = (
        _inside(config, f"{top}{package}/{name}") for top in ("", "src/", "python/") for name in _IN_A_PACKAGE
    )
    return [path for glob in globs for path in files.matching(glob)]


def _inside(config: Config, name: str) -> str:
    return posixpath.normpath(posixpath.join(config.source, name))


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except ValueError:
        return False
    return True
