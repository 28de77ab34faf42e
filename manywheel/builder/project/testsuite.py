"""Find a project's tests, what they need, and a command that runs them against the installed wheel."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from manywheel.builder.project.draft import Line
from manywheel.builder.project.files import PYPROJECT, Place, ProjectFiles, strings, table
from manywheel.builder.project.traits import ProjectTraits, names_of, requirements
from manywheel.text import first_few

_NAMES = ("test", "tests", "testing")  # of the folder, the extra or the dependency group
_REQUIREMENT_FILES = tuple(
    pattern.format(name)
    for name in _NAMES
    for pattern in (
        "{}-requirements.txt",
        "requirements-{}.txt",
        "requirements/{}.txt",
        "{}/requirements.txt",
    )
)
_PYTEST_SETTINGS = {
    "pytest.ini": r"\[pytest\]",
    PYPROJECT: r"\[tool\.pytest",
    "tox.ini": r"\[pytest\]",
    "setup.cfg": r"\[tool:pytest\]",
}
# Packages that are imported under their own name. Another module's name may be anybody's package.
_TEST_TOOLS = ("einops", "expecttest", "hypothesis", "numpy", "pandas", "parameterized", "pytest", "scipy")
_USES_GPU = r"""["']cuda(:\d)?["']|\.cuda\(\)"""
_CHECKS_FOR_GPU = r"is_available\(|device_count\("
_IMPORT = re.compile(r"^(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)


def suggested_tests(files: ProjectFiles, traits: ProjectTraits, on_cpu: bool, on_gpu: bool) -> list[Line]:
    """Suggest `test`. It is never sure, because a whole test suite may take hours or need more hardware."""
    configured = strings(table(files.pyproject, "tool", "pytest", "ini_options").get("testpaths"))
    for folder in (*(path for path in configured if re.fullmatch(r"\w[\w-]*", path)), *_NAMES):
        paths = [path for path in files.walk(folder) if path.endswith(".py")]
        if tests := [path for path in paths if re.fullmatch(r"test.*|.*_test\.py", posixpath.basename(path))]:
            break
    else:
        return []
    command = _command(files, folder)
    why = f"The tests in {folder}/ may be slow. To save time, name only some of them."
    commands = {"command": command, **({"device_command": command} if on_gpu else {})}
    if on_gpu and (place := _needs_gpu(files, paths, tests, on_cpu)):
        why += f" {place} uses a GPU, so they run only in the device test."
        del commands["command"]
    elif on_gpu:
        why += " `command` runs without a GPU, and `device_command` with one."
    needs, unnamed = _needs(files, traits, paths)
    why += f" They also import {first_few(unnamed, 8)}." if unnamed else ""
    return [Line("test", needs | commands, why, is_sure=False)]


def copying(paths: Sequence[str], command: str) -> str:
    """Return a command that first copies some of the project's files into its empty folder."""
    if any("/" in path.rstrip("/") for path in paths):
        return f'(cd {{project}} && cp -R --parents {shlex.join(paths)} "$OLDPWD") && {command}'
    sources = " ".join(f"{{project}}/{shlex.quote(path.rstrip('/'))}" for path in paths)
    return f"cp -R {sources} . && {command}" if paths else command


def dependency_group(files: ProjectFiles, name: str) -> list[str]:
    """Return the requirements in one of pyproject.toml's dependency groups, and in those that it includes."""
    groups = {
        canonicalize_name(key): items for key, items in table(files.pyproject, "dependency-groups").items()
    }
    pending, texts = [name], []
    while pending:
        items = groups.pop(canonicalize_name(pending.pop()), None)  # removing it ends a cycle
        for item in items if isinstance(items, list) else ():
            texts += strings(item)
            pending += strings(table(item).get("include-group"))
    return texts


def _command(files: ProjectFiles, folder: str) -> str:
    settings = next((name for name, heading in _PYTEST_SETTINGS.items() if files.find(heading, name)), "")
    # With any of these, pytest would put the checkout on sys.path and import it in place of the wheel.
    is_package, has_conftest = files.has(f"{folder}/__init__.py"), files.has("conftest.py")
    if is_package or has_conftest or files.find(r"^[ \t]*pythonpath\b", settings):
        copied = [folder, *filter(files.has, ("conftest.py", settings))]
        return copying(copied, f"python -m pytest {folder}")
    return f"python -m pytest {{project}}/{folder}"


def _needs_gpu(files: ProjectFiles, paths: list[str], tests: list[str], on_cpu: bool) -> Place | None:
    """Return a line of the tests that uses a GPU without asking whether there is one."""
    if not on_cpu:
        return files.find(_USES_GPU, *tests)
    if files.find(_CHECKS_FOR_GPU, *sorted({*paths} - {*tests})):  # a conftest.py or a helper asks for all
        return None
    return files.find(_USES_GPU, *(path for path in tests if not files.find(_CHECKS_FOR_GPU, path)))


def _needs(
    files: ProjectFiles, traits: ProjectTraits, paths: list[str]
) -> tuple[dict[str, object], list[str]]:
    """Return `requires` and `extras`, and the modules that the tests import from packages of unknown name."""
    extras = table(files.pyproject, "project", "optional-dependencies")
    if extra := next((name for name in _NAMES if name in extras), None):
        has_pytest = "pytest" in names_of(requirements(strings(extras[extra])))
        return {"extras": [extra], **({} if has_pytest else {"requires": ["pytest"]})}, []
    statements = ("".join(names) for path in paths for names in _IMPORT.findall(files.text(path)))
    imported = {module for names in statements for module in re.findall(r"(?:^|,) ?(\w+)", names)}
    imported -= {part for path in paths for part in path.removesuffix(".py").split("/")}
    spellings = {str(canonicalize_name(module)): module for module in traits.foreign_modules(imported)}
    modules = set(spellings)
    unnamed: set[str] = set()
    if grouped := [text for name in _NAMES for text in dependency_group(files, name)]:
        wanted = [str(requirement) for requirement in requirements(grouped)]
    elif listing := next(filter(files.has, _REQUIREMENT_FILES), None):
        # Such a file usually lists linters too.
        listed = requirements(line.strip() for _, line in files.lines(listing))
        needed = (item for item in listed if names_of([item]) & modules or item.name.startswith("pytest"))
        wanted = [str(requirement) for requirement in needed]
    else:
        declared = [text for texts in extras.values() for text in strings(texts)]
        declared += dependency_group(files, "dev")
        modules -= names_of(traits.dependencies)
        wanted = sorted(modules & {*names_of(requirements(declared)), *_TEST_TOOLS})
        unnamed = {spellings[name] for name in modules - {*wanted}}
    has_pytest = "pytest" in names_of(requirements(wanted))
    return {"requires": wanted if has_pytest else ["pytest", *wanted]}, sorted(unnamed)
