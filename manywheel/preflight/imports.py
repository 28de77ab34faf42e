"""Which modules are imported, after what, and against which driver."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event

from manywheel.check.assumptions import TORCH, relies_on_torch
from manywheel.cores import run_all, usable_cores
from manywheel.errors import UntestableError
from manywheel.findings import warning
from manywheel.preflight.contents import Contents
from manywheel.preflight.drivers import Stubs, has_known_api
from manywheel.preflight.interpreter import Interpreter
from manywheel.preflight.observation import LOADER_ERROR, NOT_TESTED, Observation, observe_import
from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.origins import Rules


class Importer:
    def __init__(
        self,
        interpreter: Interpreter,
        contents: Contents,
        rules: Rules,
        real_drivers: Sequence[Path],
        stubs: Stubs,
        options: PreflightOptions,
    ) -> None:
        self._interpreter, self._contents, self._rules = interpreter, contents, rules
        self._real_drivers, self._stubs, self._options = real_drivers, stubs, options
        self._extensions = contents.extension_modules()
        self._stop = Event()

    def import_all(self) -> list[Observation]:
        """The packages, then each extension module below them that they did not load themselves."""
        packages = list(self._options.imports) or self._contents.top_level()
        if not packages:
            raise UntestableError.of(
                "nothing-to-import", "holds no package or module", fix="name one with --import"
            )
        first = run_all(self._import, packages, usable_cores(), self._stop)
        tried = {*packages, *(module for run in first for module in run.modules)}
        working = tuple(f"{run.module}." for run in first if run.passed)
        remaining = [
            name for name in sorted(self._extensions) if name.startswith(working) and name not in tried
        ]
        return first + [
            _leniently(run) for run in run_all(self._import, remaining, usable_cores(), self._stop)
        ]

    def _import(self, module: str) -> Observation:
        modules = [*self._assumed(module), module]
        stubs: list[Path] = []
        while True:
            library_path = [*self._real_drivers, *(stub.parent for stub in stubs)]
            timeout, is_optional = self._options.timeout, self._rules.users_supply
            run = observe_import(self._interpreter, modules, library_path, timeout, is_optional, self._stop)
            missed = run.absent[-1] if run.failure and run.absent else ""
            stub = self._stubs.get(missed) if self._rules.is_driver(missed) else None
            if stub is None or stub in stubs:
                return _against(stubs, run) if stubs else run
            stubs.append(stub)

    def _assumed(self, module: str) -> list[str]:
        """Without torch installed there is nothing to assume, and the loader will say what is missing."""
        if module not in self._extensions or TORCH not in self._contents.distributions:
            return []
        needed = self._contents.all_needed(self._extensions[module])
        return [TORCH] if relies_on_torch(self._contents.project, needed, self._options.catalog) else []


def _against(stubs: Sequence[Path], run: Observation) -> Observation:
    """Against a stub only the loader's verdict counts: any other failure may be for want of a device."""
    run = replace(run, stubs=frozenset(map(str, stubs)))
    if not run.failure or run.failure.code == NOT_TESTED or _misses_a_package(run):
        return run
    cause = run.failure.cause
    may_be_the_stubs = "undefined symbol" in cause and not all(has_known_api(stub.name) for stub in stubs)
    if LOADER_ERROR.search(cause) and not may_be_the_stubs:
        return run
    cause = f"against a stub of {', '.join(stub.name for stub in stubs)}, {cause}"
    return replace(run, failure=warning(NOT_TESTED, cause, fix="run preflight on a machine with the driver"))


def _misses_a_package(run: Observation) -> bool:
    last_line = run.failure.cause.splitlines()[-1] if run.failure else ""
    return last_line.startswith("ModuleNotFoundError: No module named")


def _leniently(run: Observation) -> Observation:
    """A module that loaded, and then missed an optional Python package, is no fault of the binaries."""
    if run.failure and _misses_a_package(run):
        return replace(run, failure=replace(run.failure, code="optional-import-failed", severity="warning"))
    return run
