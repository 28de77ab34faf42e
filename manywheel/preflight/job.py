"""Run the preflight of one wheel: install it, import it, judge what was loaded, and run its tests."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from manywheel.catalog import lanes, system, variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.variants import TORCH
from manywheel.deps.layout import is_within
from manywheel.deps.names import Globs, is_gpu_runtime
from manywheel.deps.origins import Origin, Rules
from manywheel.deps.policy import Platform
from manywheel.deps.torch import TorchBuild, relies_on_torch, torch_mismatch, variant_label, wheel_variant
from manywheel.environments.pythons import Interpreter, on_emulated_cpu
from manywheel.errors import FaultError, InputError, ManywheelError, UntestableError
from manywheel.findings import Finding, error, has_errors
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight import devices, origins, side_effects, smoke
from manywheel.preflight.contents import Contents
from manywheel.preflight.imports import NOT_TESTED, Importer, ImportResult, skipped_imports
from manywheel.preflight.install import Installation, split_sites
from manywheel.preflight.origins import LoadedLibrary
from manywheel.preflight.project_tests import ProjectTests, run_tests
from manywheel.preflight.smoke import SmokeCheck
from manywheel.preflight.system import SystemInfo, describe_system
from manywheel.preflight.trace import Trace
from manywheel.preflight.wheel_info import WheelInfo
from manywheel.progress import SILENT, Progress
from manywheel.text import masked


@dataclass(frozen=True)
class PreflightReport:
    """What was imported, which libraries were loaded, and how the smoke checks and the tests went."""

    input: Path
    exit_code: int
    findings: tuple[Finding, ...]
    python: str = ""
    imports: tuple[ImportResult, ...] = ()
    libraries: tuple[LoadedLibrary, ...] = ()
    indexes: tuple[str, ...] = ()  # the extra indexes that preflight added
    smoke: tuple[SmokeCheck, ...] = ()
    system: SystemInfo | None = None
    is_about_devices: bool = False  # whether a bug report needs the GPUs and their driver
    tests: ProjectTests | None = None  # None if there is no test command

    def to_json(self) -> dict[str, object]:
        """Return this wheel's entry in the output of `--json`."""
        return {
            "input": str(self.input),
            "exit_code": self.exit_code,
            "python": self.python or None,
            "imports": [
                {
                    "module": run.module,
                    "passed": run.passed,
                    "seconds": round(run.seconds, 3),
                    "assumed": list(run.assumed),
                    "split_sites": run.split_sites,
                }
                for run in self.imports
            ],
            "libraries": [
                {
                    "name": library.name,
                    "path": library.shown_path,
                    "origin": library.origin,
                    "distribution": library.distribution or None,
                    "wanted_by": library.wanted_by or None,
                    "borrowed_by": library.borrower or None,
                }
                for library in self.libraries
            ],
            "indexes": list(self.indexes),
            "smoke": [
                {
                    "script": check.script,
                    "name": check.name,
                    "status": check.status,
                    "detail": check.detail,
                    "seconds": round(check.seconds, 3),
                }
                for check in self.smoke
            ],
            "tests": self.tests and {**asdict(self.tests), "seconds": round(self.tests.seconds, 3)},
            "system": asdict(self.system) if self.system else None,
            "findings": [finding.to_json() for finding in self.findings],
        }


def preflight_wheel(
    given: Path | str, options: PreflightOptions, progress: Progress = SILENT, others: Sequence[Path] = ()
) -> PreflightReport:
    """Test one wheel in a fresh environment. A failure is returned in the report, and is not raised.

    With `installed` or `from_index`, `given` may be a requirement instead of a file. `others` are wheel
    files that may be used to meet its requirements.
    """
    progress.start_wheel(os.path.basename(masked(str(given))))
    job = _Preflight(str(given), options, others, progress)
    try:
        if shared := options.share_packages:
            if os.path.isfile(shared):
                raise InputError.of("usage", "is a file, and --share-packages needs a folder", file=shared)
            os.makedirs(shared, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix="manywheel-") as scratch,
            # A hard link to a shared package cannot leave its mount, so the environment goes beside those.
            tempfile.TemporaryDirectory(
                prefix="manywheel-", dir=options.share_packages or scratch
            ) as packages,
        ):
            job.run(Path(scratch).resolve(), Path(packages).resolve())
        return job.report()
    except OSError as problem:
        return job.report(FaultError.from_os_error(problem))
    except ManywheelError as problem:
        return job.report(problem)
    finally:
        progress.pause()


class _Preflight:
    """Runs the steps for one wheel, and keeps their results so that a failed step still gives a report."""

    def __init__(
        self, given: str, options: PreflightOptions, others: Sequence[Path], progress: Progress
    ) -> None:
        self._given, self._options, self._progress = given, options, progress
        self._installation = Installation(options, others, progress)
        self._started = time.time()
        self._library_path: list[Path] = []
        self._findings = list(options.unused())
        self._imports: list[ImportResult] = []
        self._libraries: list[LoadedLibrary] = []
        self._checks: list[SmokeCheck] = []
        command = options.command_to_run
        self._tests = ProjectTests(command, smoke.NOT_RUN, "an earlier step failed") if command else None

    def run(self, scratch: Path, packages: Path) -> None:
        """Take each step. The environments go into `packages`, and all else into `scratch`."""
        options = self._options
        wheel, interpreter, contents = self._installation.run(self._given, packages)
        self._progress.stage("importing")
        self._library_path = devices.expose_real_drivers(scratch / "drivers", options.catalog.is_driver)
        if options.inherit_packages:  # an image's torch may find its libraries only through that variable
            self._library_path += devices.own_library_path()
        untouched = side_effects.package_state(contents)
        importer = self._importer(wheel, interpreter, contents, scratch / "stubs")
        self._imports, processes = self._import(importer, wheel, interpreter, contents)
        self._libraries = origins.worst_of_each(processes, contents.project)
        self._findings += [run.failure for run in self._imports if run.failure]
        imports_work = not has_errors(self._findings)
        self._findings += self._judge_libraries(processes, contents)
        self._findings += side_effects.effects_on_the_process(self._imports)
        self._findings += side_effects.writes_into_the_package(
            untouched, side_effects.package_state(contents)
        )
        self._findings += importer.find_missing_parts(self._imports)
        self._findings += importer.load_entry_points() if imports_work else ()
        torch = self._torch_in_use(wheel, contents)
        label = variant_label(wheel.label, options.variant)
        self._findings += _wrong_torch(label, contents, torch, options.catalog) if torch else ()
        if options.split_sites and imports_work:
            self._progress.stage("importing from separate folders")
            self._import_split(wheel, split_sites(interpreter, contents, packages / "split"), scratch)
        if options.cpu and imports_work:
            self._progress.stage(f"importing on an emulated {options.cpu} processor")
            self._import_on_old_cpu(wheel, interpreter, contents, scratch / "cpu" / "stubs")
        variables = smoke.smoke_variables(interpreter, wheel.label, self._library_path, options)
        obstacle = "" if imports_work else "an import failed"
        if options.require_device:
            self._progress.stage("looking for the device")
            accelerators = self._accelerators(label, torch)
            found = list(devices.require_device(accelerators, interpreter, variables, options.timeout))
            self._findings += found
            obstacle = obstacle or ("no device was found" if has_errors(found) else "")
        if imports_work and (options.smoke or self._tests):
            self._findings += smoke.unset_variables(options)
        if options.smoke and imports_work:
            self._run_smoke(wheel, interpreter, contents, variables)
        else:
            names = map(smoke.script_name, options.smoke)
            self._checks = [SmokeCheck(name, name, smoke.NOT_RUN, "an import failed") for name in names]
        if self._tests and obstacle:
            self._tests = replace(self._tests, detail=obstacle)
        elif self._tests:  # last, so that what they require cannot hide a fault from the other steps
            self._run_tests(wheel, interpreter, contents, variables, scratch / "tests")
        if all(run.passed for run in self._imports if not run.split_sites):
            self._findings += origins.never_loaded(self._imports, self._libraries, contents)

    def report(self, problem: ManywheelError | None = None) -> PreflightReport:
        """Report the results so far, with credentials masked. `problem` is the error that ended the run."""
        known = self._installation
        findings = (*known.notes, *self._findings, *(problem.findings if problem else ()))
        is_untested = any(finding.code == NOT_TESTED for finding in findings)
        is_untested |= {check.status for check in self._checks} == {smoke.NOT_RUN}
        is_warned = any(f.severity == "warning" and f.code != NOT_TESTED for f in self._findings)
        if has_errors(self._findings) or (self._options.strict and is_warned and not problem):
            exit_code = FaultError.exit_code
        elif problem:
            exit_code = problem.exit_code
        else:
            exit_code = UntestableError.exit_code if is_untested else 0
        return PreflightReport(
            input=Path(masked(self._given)),
            exit_code=exit_code,
            findings=tuple(
                replace(f, cause=masked(f.cause), file=masked(f.file), fix=masked(f.fix)) for f in findings
            ),
            python=known.base.version if known.base else "",
            imports=tuple(self._imports),
            libraries=tuple(self._libraries),
            indexes=tuple(map(masked, known.indexes)),
            smoke=tuple(replace(check, detail=masked(check.detail)) for check in self._checks),
            system=describe_system(known.base, known.contents, self._options.catalog) if known.base else None,
            is_about_devices=self._is_about_devices(),
            tests=self._tests and replace(self._tests, command=masked(self._tests.command)),
        )

    def _importer(
        self, wheel: WheelInfo, interpreter: Interpreter, contents: Contents, stub_folder: Path
    ) -> Importer:
        rules = self._rules(wheel, interpreter)
        users_supply = partial(origins.users_supply, rules=rules)
        stubs = devices.DriverStubs(stub_folder, contents, rules.platform.target)
        return Importer(interpreter, contents, users_supply, self._library_path, stubs, self._options)

    def _import(
        self, importer: Importer, wheel: WheelInfo, interpreter: Interpreter, contents: Contents
    ) -> tuple[list[ImportResult], list[list[LoadedLibrary]]]:
        """Import the wheel's modules. Return each import's result, and the libraries that each loaded."""
        runs, rules = importer.import_all(), self._rules(wheel, interpreter)
        loaded = [
            origins.loaded_libraries(run.trace, interpreter, contents, rules, run.stubs) for run in runs
        ]
        return runs, loaded

    def _rules(self, wheel: WheelInfo, interpreter: Interpreter) -> Rules:
        platform = Platform(interpreter.machine, "glibc" if interpreter.glibc else "musl")
        policy = platform.policy_for_tags(wheel.name.platforms)
        return Rules(
            platform,
            policy,
            self._options.catalog,
            Globs("--allow", (*self._options.allow, *system.left_to_the_host())),
        )

    def _judge_libraries(self, processes: list[list[LoadedLibrary]], contents: Contents) -> Iterator[Finding]:
        yield from origins.host_libraries(self._libraries, contents)
        yield from origins.duplicate_runtimes(processes, contents)
        yield from origins.stubs_used(self._imports)
        if self._options.installed:
            yield from origins.symlinked_install(contents)
        if self._options.skip_import:
            yield from skipped_imports(contents, self._options)

    def _torch_in_use(self, wheel: WheelInfo, contents: Contents) -> TorchBuild | None:
        """Describe the installed torch, if the wheel requires or imports it."""
        torch = contents.distributions.get(TORCH)
        is_used = TORCH in wheel.requires or any(TORCH in run.modules for run in self._imports)
        return TorchBuild.read(torch.version_text, torch.site) if torch and is_used else None

    def _import_split(self, wheel: WheelInfo, interpreter: Interpreter, scratch: Path) -> None:
        """Repeat the imports for `--split-sites`, and report only the problems that are new."""
        contents = Contents(interpreter, wheel.project)
        importer = self._importer(wheel, interpreter, contents, scratch / "split" / "stubs")
        runs, processes = self._import(importer, wheel, interpreter, contents)
        failed_before = {run.module for run in self._imports if run.failure}
        known = {library.path for library in self._libraries if library.source is Origin.HOST}
        libraries = origins.worst_of_each(processes, contents.project)
        from_host = [lib for lib in libraries if lib.source is Origin.HOST and lib.path not in known]
        failures = [run.failure for run in runs if run.failure and run.module not in failed_before]
        self._findings += map(
            _as_split_sites_finding, [*failures, *origins.host_libraries(from_host, contents)]
        )
        self._imports += [replace(run, split_sites=True) for run in runs]
        self._libraries += from_host

    def _import_on_old_cpu(
        self, wheel: WheelInfo, interpreter: Interpreter, contents: Contents, stub_folder: Path
    ) -> None:
        """Repeat the imports for `--cpu`, and report only the failures that are new."""
        assert self._options.cpu
        emulated = on_emulated_cpu(interpreter, self._options.cpu)
        passed = {run.module for run in self._imports if run.passed}
        for run in self._importer(wheel, emulated, contents, stub_folder).import_all():
            if run.failure and run.module in passed:
                cause = f"on an emulated {self._options.cpu} processor, {run.failure.cause}"
                self._findings.append(replace(run.failure, cause=cause))

    def _accelerators(self, label: str, torch: TorchBuild | None) -> list[str]:
        of_torch = torch.variant.accelerator.name if torch and torch.variant else ""
        named = self._options.device or variants.accelerator_name(label) or of_torch
        return devices.accelerators_for(named, [library.name for library in self._libraries])

    def _run_smoke(
        self, wheel: WheelInfo, interpreter: Interpreter, contents: Contents, variables: dict[str, str]
    ) -> None:
        checks, traces = [], []
        for script in dict.fromkeys(self._options.smoke):
            self._progress.stage(f"running {smoke.script_name(script)}")
            its_checks, trace = smoke.run_script(script, interpreter, variables, self._options)
            checks += its_checks
            traces.append(trace)
        self._checks, findings = smoke.judge_checks(checks, contents, self._options)
        self._findings += findings
        self._judge_later_loads(traces, wheel, interpreter, contents, " during the smoke checks")

    def _run_tests(
        self,
        wheel: WheelInfo,
        interpreter: Interpreter,
        contents: Contents,
        variables: dict[str, str],
        scratch: Path,
    ) -> None:
        contents = self._installation.add_test_requirements(wheel, contents)
        self._progress.stage("running the tests")
        self._progress.pause()
        self._tests, findings, traces = run_tests(interpreter, contents, variables, scratch, self._options)
        self._findings += findings
        self._judge_later_loads(traces, wheel, interpreter, contents, " during the tests", scratch)

    def _judge_later_loads(
        self,
        traces: Sequence[Trace],
        wheel: WheelInfo,
        interpreter: Interpreter,
        contents: Contents,
        when: str,
        scratch: Path | None = None,
    ) -> None:
        """Report the libraries that the wheel borrows only when it is used, and not when it is imported."""
        project, rules = contents.project, self._rules(wheel, interpreter)
        processes = (origins.loaded_libraries(trace, interpreter, contents, rules) for trace in traces)
        of_wheel = [
            library
            for libraries in processes
            for library in libraries
            if project in (library.distribution, library.borrower)
            and not self._was_compiled_here(library, scratch)
        ]
        reported = {library.path for library in self._libraries if library.counts_against(project)}
        new = origins.worst_of_each([[lib for lib in of_wheel if lib.path not in reported]], project)
        self._findings += origins.host_libraries(new, contents, when)
        self._libraries = origins.worst_of_each([self._libraries, new], project)

    def _was_compiled_here(self, library: LoadedLibrary, scratch: Path | None) -> bool:
        """Tell whether a library is the output of a JIT compiler, which users' machines would make too."""
        folders = [str(scratch or ""), *self._options.cache_variables.values()]
        if any(
            is_within(library.path, os.path.realpath(folder)) for folder in folders if os.path.isabs(folder)
        ):
            return True
        return library.source is Origin.HOST and os.stat(library.path).st_mtime > self._started

    def _is_about_devices(self) -> bool:
        # The label comes from the argument, because the wheel may have been unreadable.
        label = os.path.basename(self._given).partition("+")[2]
        named = variants.accelerator_name(variant_label(label, self._options.variant))
        is_labelled = bool(named) and lanes.load().accelerators[named].has_device
        loads = any(is_gpu_runtime(library.name, self._options.catalog) for library in self._libraries)
        return self._options.require_device or is_labelled or loads


def _wrong_torch(label: str, contents: Contents, torch: TorchBuild, catalog: Catalog) -> Iterator[Finding]:
    elves = filter(None, map(contents.elf, contents.own_binaries().values()))
    needed = sorted({name for elf in elves for name in elf.needed})
    variant = wheel_variant(
        label, needed if relies_on_torch(contents.project, needed, catalog) else (), catalog
    )
    mismatch = torch_mismatch(variant, torch)
    # Without a label, GPU code may be an optional part of a wheel that also works beside a CPU torch.
    if mismatch and (mismatch.kind != "accelerator" or variants.accelerator_name(label)):
        if mismatch.kind == "torch version":
            fix = f"pin the torch version with `manywheel repair --require 'torch=={variant.torch}.*'`"
        else:
            index = (
                variant.torch_index(catalog)
                if variants.parse(label)
                else "the index for the wheel's accelerator"
            )
            fix = f"take torch from {index}, and require a version that exists there"
        yield error("wrong-torch-variant", str(mismatch), fix=fix)


def _as_split_sites_finding(finding: Finding) -> Finding:
    cause = f"with each distribution in its own folder, {finding.cause}"
    if finding.severity != "error":
        return replace(finding, cause=cause)
    fix = "run `manywheel repair --provider DIST`, where DIST is the distribution that has the library; "
    fix += "repair then preloads the library, which a relative RPATH cannot reach in this layout"
    return replace(finding, code="split-sites-failed", cause=cause, fix=fix)
