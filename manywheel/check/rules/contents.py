"""Check for files that were packaged by mistake, and for a wheel from which the package itself is missing."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.findings import Finding, note, warning
from manywheel.text import decode, first_few

# Every repository has folders of these names, so in site-packages they belong to no one project.
_COMMON_NAMES = frozenset(
    (
        *("app", "bench", "benchmark", "benchmarks", "build", "ci", "cli", "conftest", "data", "dist", "doc"),
        *("docs", "example", "examples", "lib", "scripts", "setup", "src", "test", "tests", "tools", "utils"),
        *("venv", ".eggs", ".git", ".github", ".nox", ".tox", ".venv", "__init__"),
    )
)
_BELONGS_AT_THE_TOP = re.compile(r".+\.(py[cdi]?|pth|start|so(\.\d+)*|dll|dylib)")
_PRIVATE = ("/.env", "/.git/config", "/.git-credentials", "/.netrc", "/.pypirc")
_EXCLUDE = "exclude {} in the build backend's settings, such as [tool.setuptools.packages.find]"


def top_level_is_the_projects_own(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report folders such as `tests`, and files such as README.md, at the top of site-packages."""
    strays: dict[str, str] = {}  # the first member of each
    can_be_imported = False
    for path, member in wheel.modules.members.items():
        top, slash, _ = path.partition("/")
        is_common = top.removesuffix(".py") in _COMMON_NAMES and top.removesuffix(".py") != wheel.project
        if is_common or not (slash or _BELONGS_AT_THE_TOP.fullmatch(top)):
            strays.setdefault(top + slash, member)
            can_be_imported |= is_common and path.endswith(".py")
    if not strays:
        return
    cause = f"installs {first_few(sorted(strays))} at the top of site-packages, where "
    cause += "it hides users' own modules of that name, and " * can_be_imported
    cause += "other wheels overwrite it"
    fix = _EXCLUDE.format("them" if len(strays) > 1 else "it")
    if "src/" in strays:  # excluding it would leave nothing
        fix = 'tell the build backend that the packages are in src/, as with setuptools\' `where = ["src"]`'
    report = warning if can_be_imported else note
    yield report("stray-files", cause, file=next(iter(strays.values())), fix=fix)


def standard_library_is_not_repeated(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a module that Python's own hides. A project that is named after it is a backport."""
    for path, member in wheel.modules.members.items():
        name = path.removesuffix(".py").removesuffix("/__init__")
        if path.endswith(".py") and name in sys.stdlib_module_names and name.lower() not in wheel.project:
            cause = f"cannot be imported, because the standard library's {name} comes first"
            yield warning("stray-files", cause, file=member, fix="move it into the project's package")


def nothing_private_is_shipped(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report files of the checkout that often hold credentials."""
    for name in (name for name in wheel.files if f"/{name}".endswith(_PRIVATE) and wheel.files[name].size):
        cause = "is a file of the builder's that often holds credentials, and every user can read it"
        yield warning("stray-files", cause, file=name, fix="build from a clean checkout, or exclude it")


def no_bytecode_is_shipped(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report the builder's bytecode. A .pyc file that takes the place of its source is meant to be there."""
    for name in (name for name in wheel.files if name.endswith((".pyc", ".pyo"))):
        folder = name.rpartition("/")[0]
        if folder.rpartition("/")[2] == "__pycache__" or name[:-1] in wheel.files:
            cause = "is the builder's bytecode, which holds its paths and is of no use to installers"
            fix = "build from a clean checkout, or " + _EXCLUDE.format("*.pyc")
            yield warning("bytecode", cause, file=name, fix=fix)


def wheel_is_not_empty(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a wheel that installs nothing. One that only requires other projects is meant to be empty."""
    info = f"{wheel.identity.dist_info}/"
    if all(name.startswith(info) for name in wheel.files) and not wheel.identity.metadata.first(
        "Requires-Dist"
    ):
        cause = "holds only metadata, so the install succeeds and every import fails"
        yield warning("empty-wheel", cause, fix="tell the build backend where the package is")


def path_files_are_portable(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a .pth file that names a folder of the builder, as the wheel for an editable install has."""
    for member in wheel.path_files:
        if folders := [line for line in decode(wheel.read(member)).splitlines() if line.startswith("/")]:
            cause = f"adds {first_few(folders)} to sys.path, which exists only on the builder"
            yield warning("build-path", cause, file=member, fix="build a wheel that is not editable")
