"""Which modules are imported, after what, and against which driver."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from threading import Event

from manywheel.catalog.drivers import driver_api
from manywheel.catalog.variants import TORCH
from manywheel.deps.torch import relies_on_torch
from manywheel.errors import UntestableError
from manywheel.findings import Finding, note, warning
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight.child import LOADER_ERROR
from manywheel.preflight.contents import Contents, parents
from manywheel.preflight.drivers import Stubs
from manywheel.preflight.interpreter import Interpreter
from manywheel.preflight.observation import NOT_TESTED, Observation, observe_import
from manywheel.preflight.origins import Rules
from manywheel.text import first_few
from manywheel.threads import run_all, usable_cores

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '?([\w.]+)")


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
        return first + list(
            map(self._leniently, run_all(self._import, remaining, usable_cores(), self._stop))
        )

    def _is_skipped(self, module: str) -> bool:
        return any(_covers(glob, module) for glob in self._options.skip_import)

    def _leniently(self, run: Observation) -> Observation:
        """A module that loaded, and then missed another project's package, is no fault of the binaries."""
        missing = _missing_module(run)
        if run.failure and missing and not self._contents.is_own(missing):
            return replace(
                run, failure=replace(run.failure, code="optional-import-failed", severity="warning")
            )
        return run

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


def skipped_imports(contents: Contents, options: PreflightOptions) -> Iterator[Finding]:
    modules = sorted({*(options.imports or contents.top_level()), *contents.extension_modules()})
    for glob in options.skip_import:
        if names := [module for module in modules if _covers(glob, module)]:
            yield note("import-skipped", f"--skip-import '{glob}' left out {first_few(names)}")
        else:
            yield warning("skip-import-unmatched", f"--skip-import '{glob}' matches nothing that is imported")


def _covers(glob: str, module: str) -> bool:
    return any(fnmatchcase(name, glob) for name in (module, *parents(module)))


def _against(stubs: Sequence[Path], run: Observation) -> Observation:
    """Against a stub only the loader's verdict counts: any other failure may be for want of a device."""
    run = replace(run, stubs=frozenset(map(str, stubs)))
    if not run.failure or run.failure.code == NOT_TESTED or _missing_module(run):
        return run
    cause = run.failure.cause
    may_be_the_stubs = "undefined symbol" in cause and not all(driver_api(stub.name) for stub in stubs)
    if LOADER_ERROR.search(cause) and not may_be_the_stubs:
        return run
    cause = f"against a stub of {', '.join(stub.name for stub in stubs)}, {cause}"
    return replace(run, failure=warning(NOT_TESTED, cause, fix="run preflight on a machine with the driver"))


def _missing_module(run: Observation) -> str:
    found = _MISSING_MODULE.match(run.failure.cause.splitlines()[-1]) if run.failure else None
    return found[1] if found else ""
