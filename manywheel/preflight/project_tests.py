"""Run the project's own test command against the installed wheel, and trace the libraries that it loads."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from manywheel import process
from manywheel.environments.pythons import Interpreter
from manywheel.environments.standalone import PROBE
from manywheel.findings import Finding, error, warning
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight.child import ChildResult, missing_libraries, run_shell
from manywheel.preflight.contents import Contents
from manywheel.preflight.smoke import FAILED, PASSED, private_folders
from manywheel.preflight.trace import Trace, TraceLog
from manywheel.text import first_few

_PLACEHOLDER = re.compile(r"(?<!\$)\{(project|package)\}")  # ${project} is a variable of the shell
_COMMAND_NOT_FOUND = 127  # the shell's exit status
_HOOK_MODULE = "_manywheel_probe"
_SITECUSTOMIZE = """\
{hook}
# Python imports only one sitecustomize, so run the one that this file hides.
import importlib.machinery, os, sys
others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
hidden = importlib.machinery.PathFinder.find_spec(__name__, others)
if hidden and hidden.origin:
    __file__ = hidden.origin
    hidden.loader.exec_module(sys.modules[__name__])
"""


@dataclass(frozen=True)
class ProjectTests:
    """How the project's test command went."""

    command: str  # as the user wrote it
    status: str
    detail: str = ""  # why it was not run, or how it ended if it failed
    seconds: float = 0


def run_tests(
    interpreter: Interpreter,
    contents: Contents,
    variables: Mapping[str, str],
    scratch: Path,
    options: PreflightOptions,
) -> tuple[ProjectTests, list[Finding], list[Trace]]:
    """Run the test command, with `variables` as the start of its environment and `scratch` for its files.

    Return its result, the findings about it, and what each of its Python processes loaded.
    """
    scratch.mkdir()
    pipe, log = scratch / "log", TraceLog(interpreter.on_host)
    variables = {
        **private_folders(scratch),
        "PYTHONUNBUFFERED": "1",
        **variables,
        **_install_hook(interpreter, contents, pipe, scratch),
        "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
        # pytest puts .pytest_cache here. `-o cache_dir` would be an error where its cache plugin is off.
        "TOX_ENV_DIR": str(scratch),
    }
    if _write_launchers(interpreter, contents, scratch / "bin"):
        variables["PATH"] = os.pathsep.join([str(scratch / "bin"), variables["PATH"]])
    if interpreter.sysroot:  # for a Python that the kernel starts through binfmt_misc
        variables["QEMU_LD_PREFIX"] = interpreter.sysroot
    command = options.command_to_run
    with _plain_path(options.project_folder.absolute()) as project:
        script = _PLACEHOLDER.sub(lambda _: project, command)
        child = run_shell(script, variables, options.test_timeout, scratch, pipe, log.feed)
    if child.status is None:
        ending = f"was still running after {options.test_timeout:g} s"
    else:
        ending = process.describe_exit(child.status) if child.status else ""
    findings = list(_findings(child, ending, log, options.catalog.is_driver))
    status = FAILED if ending or log.stray_modules else PASSED
    return ProjectTests(command, status, ending, child.seconds), findings, log.traces()


def _findings(
    child: ChildResult, ending: str, log: TraceLog, is_driver: Callable[[str], bool]
) -> Iterator[Finding]:
    install_runner = "list the test runner under `test.requires`, or pass it as --test-requires"
    if log.stray_modules:
        yield error(
            "checkout-imported",
            f"the tests loaded {first_few(sorted(log.stray_modules))} in place of the wheel's package",
            fix="move the tests out of the package, or ship them and run `pytest --pyargs PACKAGE`",
        )
    elif not (ending or log.imports_wheel):
        cause = "the test command passed, but never imported the wheel in the test environment's Python"
        yield warning("tests-missed-wheel", cause, fix=f"{install_runner}; otherwise one on PATH is used")
    if not ending:
        return
    fix = ""
    if child.status is None:
        fix = "if the tests need more time, raise `test.timeout` or --test-timeout"
    elif driver := next(filter(is_driver, missing_libraries(child.output)), None):
        fix = f"this machine has no {driver}; move the tests that need it to `test.device_command`"
    elif child.status == _COMMAND_NOT_FOUND or not log.traces():
        fix = f"the test environment has only what the wheel requires; {install_runner}"
    yield error("tests-failed", child.with_output(f"the test command {ending}"), fix=fix)


@contextlib.contextmanager
def _plain_path(folder: Path) -> Iterator[str]:
    """Give a path to the folder that needs no quoting: its own, or else that of a symbolic link to it.

    No quoting could be right everywhere, since the path may stand inside the user's own quotes, in a
    here-document or in a string of Python code.
    """
    if _is_plain(str(folder)):
        yield str(folder)
        return
    parent = None if _is_plain(tempfile.gettempdir()) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="manywheel-", dir=parent) as links:
        Path(links, "project").symlink_to(folder)
        yield f"{links}/project"


def _is_plain(path: str) -> bool:
    return shlex.quote(path) == path


def _install_hook(interpreter: Interpreter, contents: Contents, pipe: Path, scratch: Path) -> dict[str, str]:
    """Make each of the environment's Pythons call `watch_tests` in probe.py. Return the variables for that.

    A .pth file works even with `python -I` or an emptied environment. `--installed` must not write one.
    """
    site = contents.distributions[contents.project].site
    settings = {
        "prefix": interpreter.prefix,
        "site": str(site),
        "packages": contents.top_level(),
        "log": str(pipe),
        "bytecode": str(scratch / "bytecode"),
        "emulator": interpreter.emulator.prefix({}) if interpreter.emulator else [],
    }
    hook = f"import {_HOOK_MODULE}; {_HOOK_MODULE}.watch_tests(**{settings!a})\n"
    folder = scratch / "hook" if interpreter.read_only else site
    folder.mkdir(exist_ok=True)
    shutil.copyfile(PROBE, folder / f"{_HOOK_MODULE}.py")
    if interpreter.read_only:
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(hook=hook), "utf-8")
        return {"PYTHONPATH": str(folder)}
    (folder / "0-manywheel.pth").write_text(hook, "utf-8")  # the name makes it run before all others
    return {}


def _write_launchers(interpreter: Interpreter, contents: Contents, folder: Path) -> bool:
    """Write the commands that the environment's own bin lacks or cannot run. Return whether there are any.

    An inherited package's command would start the base Python, which does not have the wheel. Under
    emulation, every command has to go through qemu.
    """
    own_bin, emulator = Path(interpreter.executable).parent, interpreter.emulator
    python = [*(emulator.prefix({}) if emulator else ()), interpreter.executable]
    commands = {
        name: python
        for name in ("python", "python3")
        if emulator or (own_bin / name).resolve() != Path(interpreter.executable).resolve()
    }
    (folder / ".scripts").mkdir(parents=True)
    for entry in _console_scripts(contents):
        if entry.name not in commands and (emulator or not (own_bin / entry.name).exists()):
            script = folder / ".scripts" / entry.name
            call = f"__import__('importlib').import_module({entry.module!a}).{entry.attr}()"
            script.write_text(f"raise SystemExit({call})\n", "utf-8")
            commands[entry.name] = [*python, str(script)]
    for name, command in commands.items():
        (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
        (folder / name).chmod(0o755)
    return bool(commands)


def _console_scripts(contents: Contents) -> Iterator[importlib.metadata.EntryPoint]:
    for distribution in contents.distributions.values():
        # A damaged entry_points.txt in an unrelated distribution must not stop the tests.
        with contextlib.suppress(ValueError, TypeError, AttributeError, AssertionError, OSError):
            declared = importlib.metadata.Distribution.at(distribution.dist_info).entry_points
            scripts = declared.select(group="console_scripts")
            yield from [entry for entry in scripts if entry.attr and re.fullmatch(r"\w[\w.+-]*", entry.name)]
