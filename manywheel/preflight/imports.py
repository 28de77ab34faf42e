"""Import a wheel's modules, each in a process of its own, and record which libraries the loader maps."""

from __future__ import annotations

import ast
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from threading import Event

from manywheel import process
from manywheel.catalog.drivers import driver_api
from manywheel.catalog.variants import TORCH
from manywheel.deps.torch import relies_on_torch
from manywheel.elf.synthesize import call_notice
from manywheel.environments.pythons import Interpreter
from manywheel.errors import UntestableError
from manywheel.findings import Finding, error, note, warning
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight import missing_parts
from manywheel.preflight.child import LOADER_ERROR, ChildResult, missing_libraries, read_if_written, run_probe
from manywheel.preflight.contents import Contents, parents
from manywheel.preflight.devices import DriverStubs
from manywheel.preflight.trace import Trace, TraceLog, logging_to
from manywheel.text import first_few
from manywheel.threads import run_all, usable_cores
from manywheel.wheel.scripts import SCRIPT_GROUPS

NOT_TESTED = "import-not-tested"
_LOADER_ERRORS_SHOWN = 5
_MOST_ENTRY_POINTS = 10
_MISSING_ATTRIBUTE = re.compile(r"AttributeError: module '[\w.]+' has no attribute")
_MISSING_VARIABLE = re.compile(r"\bos\.environ\[.*^KeyError: '(\w+)'$", re.DOTALL | re.MULTILINE)
_FAILED_PATH_FILE = re.compile(r"^Error processing line \d+ of .*\.pth:$", re.MULTILINE)
_MISSING_NAME = re.compile(r"ImportError: cannot import name '(\w+)' from '([\w.]+)'")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '?([\w.]+)")


@dataclass(frozen=True)
class ImportResult:
    """What happened when one module was imported in a new process."""

    module: str
    assumed: tuple[str, ...]  # the modules that were imported first, such as torch
    seconds: float
    failure: Finding | None
    missing: tuple[str, ...]  # the libraries that the loader reported as not found
    modules: frozenset[str]  # sys.modules afterwards
    trace: Trace
    effects: frozenset[str] = frozenset()  # what it changed in the process, as side_effects.py names it
    stubs: frozenset[str] = frozenset()  # the driver stubs that were on the library path
    split_sites: bool = False  # whether this is the repeat import of --split-sites

    @property
    def passed(self) -> bool:
        """Whether the import worked."""
        return self.failure is None


class Importer:
    """Imports the modules of an installed wheel.

    `users_supply` takes a library's name, and tells whether users install that library themselves. If this
    machine lacks such a library, the wheel is not at fault.
    """

    def __init__(
        self,
        interpreter: Interpreter,
        contents: Contents,
        users_supply: Callable[[str], bool],
        library_path: Sequence[Path],
        stubs: DriverStubs,
        options: PreflightOptions,
    ) -> None:
        self._interpreter, self._contents, self._users_supply = interpreter, contents, users_supply
        self._library_path, self._stubs, self._options = library_path, stubs, options
        self._extensions = contents.extension_modules()
        self._stop = Event()

    def import_all(self) -> list[ImportResult]:
        """Import the top-level packages, then any of their extension modules that are not loaded yet."""
        offered = list(self._options.imports) or self._contents.top_level()
        packages = [name for name in offered if not self._is_skipped(name)]
        if not packages:
            cause = "--skip-import leaves nothing to import" if offered else "holds no package or module"
            raise UntestableError.of("nothing-to-import", cause, fix="name a module with --import")
        first = run_all(self._import, packages, usable_cores(), self._stop)
        tried = {*packages, *(module for run in first for module in run.modules)}
        working = tuple(f"{run.module}." for run in first if run.passed)
        below = [name for name in sorted(self._extensions) if name.startswith(working)]
        remaining = [name for name in below if name not in tried and not self._is_skipped(name)]
        rest = run_all(self._import, remaining, usable_cores(), self._stop)
        return [*first, *map(self._excuse_optional_package, rest)]

    def find_missing_parts(self, done: Sequence[ImportResult]) -> Iterator[Finding]:
        """Import the modules that seem to need a part which the wheel lacks, and report those that do."""
        imported = {module for run in done for module in run.modules}
        working = tuple(f"{run.module}." for run in done if run.passed)
        suspects = [
            module
            for module in missing_parts.suspects(self._contents)
            if module.startswith(working) and module not in imported and not self._is_skipped(module)
        ]
        lacking: dict[str, list[str]] = {}
        for run in run_all(self._import, suspects[: missing_parts.MOST_SUSPECTS], usable_cores(), self._stop):
            found = _MISSING_NAME.match(run.failure.cause.splitlines()[-1].strip()) if run.failure else None
            part = f"{found[2]}.{found[1]}" if found else _missing_module(run)
            if part and self._contents.is_own(part):
                lacking.setdefault(part, []).append(run.module)
        for part, modules in lacking.items():
            cause = f"{first_few(modules)} cannot be imported, because the wheel has no {part}"
            fix = "package the missing part, or leave out what needs it; --skip-import accepts it as it is"
            yield warning("part-missing", cause, fix=fix)

    def load_entry_points(self) -> Iterator[Finding]:
        """Load the function of each command, and each plugin, without calling it. Report those that fail."""
        groups = self._contents.entry_points()
        targets = [target for target in groups if not self._is_skipped(target.partition(":")[0])]
        targets.sort(key=lambda target: groups[target] not in SCRIPT_GROUPS)
        for run in run_all(self._import, targets[:_MOST_ENTRY_POINTS], usable_cores(), self._stop):
            if not run.failure or run.failure.code == NOT_TESTED:
                continue
            group, last_line = groups[run.module], run.failure.cause.splitlines()[-1].strip()
            # A plugin may rely on the program that loads it, such as pytest, without requiring it.
            is_own_fault = self._contents.is_own(_missing_module(run)) or _MISSING_ATTRIBUTE.match(last_line)
            if group in SCRIPT_GROUPS or is_own_fault:
                cause = f"the entry point {run.module} in [{group}] cannot be loaded: {last_line}"
                fix = "correct the entry point, or require what it imports; --skip-import accepts it as it is"
                yield warning("bad-entry-point", cause, fix=fix)

    def _is_skipped(self, module: str) -> bool:
        return any(_covers(glob, module) for glob in self._options.skip_import)

    def _excuse_optional_package(self, run: ImportResult) -> ImportResult:
        """Turn a failure into a warning if the extension only failed to import another project's package."""
        missing = _missing_module(run)
        if run.failure and missing and not self._contents.is_own(missing):
            return replace(
                run, failure=replace(run.failure, code="optional-import-failed", severity="warning")
            )
        return run

    def _import(self, module: str) -> ImportResult:
        """Import a module, and try again with a stub for each driver library that turns out to be missing."""
        modules = [*self._prerequisites(module), module]
        stubs: list[Path] = []
        while True:
            run = self._import_once(modules, [*self._library_path, *(stub.parent for stub in stubs)])
            missing = run.missing[-1] if run.failure and run.missing else ""
            stub = self._stubs.get(missing) if self._options.catalog.is_driver(missing) else None
            if stub is None or stub in stubs:
                return _judge_with_stubs(run, stubs) if stubs else run
            stubs.append(stub)

    def _prerequisites(self, module: str) -> list[str]:
        """List the modules to import first: torch, if it is installed and the extension links to it."""
        if module not in self._extensions or TORCH not in self._contents.distributions:
            return []
        needed = self._contents.all_needed(self._extensions[module])
        return [TORCH] if relies_on_torch(self._contents.project, needed, self._options.catalog) else []

    def _import_once(self, modules: Sequence[str], library_path: Sequence[Path]) -> ImportResult:
        timeout, log = self._options.timeout, TraceLog(self._interpreter.on_host)
        with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
            result = Path(scratch, "result")
            variables = logging_to(scratch)
            if library_path:
                variables["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, library_path))
            child = run_probe(self._interpreter, ["import", result, *modules], variables, timeout, self._stop)
            log.feed(read_if_written(Path(scratch, f"loader.{child.pid}")))
            imported = read_if_written(result)
        finished = imported.endswith(b"\n")
        printed = {
            "device": call_notice("") in child.output,
            "path file": _FAILED_PATH_FILE.search(child.output),
        }
        return ImportResult(
            module=modules[-1],
            assumed=tuple(modules[:-1]),
            seconds=child.seconds,
            failure=self._failure(modules[-1], child, finished),
            missing=tuple(missing_libraries(child.output)),
            modules=frozenset(ast.literal_eval(imported.decode()) if finished else ()),
            trace=log.as_one_trace(),
            effects=frozenset({*log.effects, *(effect for effect, is_seen in printed.items() if is_seen)}),
        )

    def _failure(self, module: str, child: ChildResult, finished: bool) -> Finding | None:
        """Return the finding for an import that did not pass, or None if it passed.

        `finished` tells whether the import statement returned.
        """
        if missing := child.ended_by_missing(self._users_supply):
            cause = f"import {module} needs {missing}, which users install and this machine lacks"
            fix = f"run preflight where {missing} is in a system folder; LD_LIBRARY_PATH is not used"
            return warning(NOT_TESTED, cause, fix=fix)
        loader_errors = [
            line for line in child.loader_errors if not any(map(self._users_supply, missing_libraries(line)))
        ]
        code = "import-failed"
        if child.status is None:
            code = "import-hung"
            cause = f"{'did not exit' if finished else 'was still running'} after {self._options.timeout:g} s"
        elif child.status:
            cause = process.describe_exit(child.status)
        elif not finished:
            cause = "ended the process with status 0 before the import finished"
        elif loader_errors:
            cause = "succeeded, but printed a loader error"
        else:
            return None
        first, *rest = child.with_output(f"import {module} {cause}").split("\n")
        shown = "\n".join(rest)
        earlier = [line for line in loader_errors[:_LOADER_ERRORS_SHOWN] if line.strip() not in shown]
        fix = ""
        if child.status == -signal.SIGILL:
            fix = (
                "this processor probably lacks an instruction that the code uses; "
                "compile without flags such as -mavx512f or -march=native"
            )
        elif unset := _MISSING_VARIABLE.search(shown):
            fix = f"read {unset[1]} with os.environ.get: preflight sets no variables, and a service has few"
        elif any("shared" in line for line in loader_errors):
            fix = (
                "run `manywheel repair` on the wheel, "
                "with --include NAME for a library that is opened by dlopen"
            )
        return error(code, "\n".join([first, *earlier, *rest]), fix=fix)


def skipped_imports(contents: Contents, options: PreflightOptions) -> Iterator[Finding]:
    """Report what each `--skip-import` glob left out, and warn about one that matches nothing."""
    imported = [*(options.imports or contents.top_level()), *contents.extension_modules()]
    entered = (target.partition(":")[0] for target in contents.entry_points())
    modules = sorted({*imported, *entered, *missing_parts.suspects(contents)})
    for glob in options.skip_import:
        if names := [module for module in modules if _covers(glob, module)]:
            yield note("import-skipped", f"--skip-import '{glob}' left out {first_few(names)}")
        else:
            cause = f"--skip-import '{glob}' matches no module that would be imported"
            yield warning("skip-import-unmatched", cause, fix="correct the pattern, or remove it")


def _covers(glob: str, module: str) -> bool:
    return any(fnmatchcase(name, glob) for name in (module, *parents(module)))


def _judge_with_stubs(run: ImportResult, stubs: Sequence[Path]) -> ImportResult:
    """Change a failure to "not tested" if the driver stubs, which offer no device, may have caused it.

    A loader error or a missing Python module is still a failure.
    """
    run = replace(run, stubs=frozenset(map(str, stubs)))
    if not run.failure or run.failure.code == NOT_TESTED or _missing_module(run):
        return run
    cause = run.failure.cause
    stub_may_lack_symbol = "undefined symbol" in cause and not all(driver_api(stub.name) for stub in stubs)
    if LOADER_ERROR.search(cause) and not stub_may_lack_symbol:
        return run
    cause = f"against a stub of {', '.join(stub.name for stub in stubs)}, {cause}"
    return replace(run, failure=warning(NOT_TESTED, cause, fix="run preflight on a machine with the driver"))


def _missing_module(run: ImportResult) -> str:
    found = _MISSING_MODULE.match(run.failure.cause.splitlines()[-1]) if run.failure else None
    return found[1] if found else ""
