"""The preflight of one wheel: install, import, judge, then run the smoke checks."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from manywheel.catalog import variants
from manywheel.catalog.variants import TORCH
from manywheel.deps.host import Host, SearchSettings
from manywheel.deps.names import is_gpu_runtime
from manywheel.deps.policy import Platform, linux_tags
from manywheel.errors import FaultError, ManywheelError, UntestableError
from manywheel.findings import has_errors
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight import origins, smoke
from manywheel.preflight.contents import Contents, Distribution
from manywheel.preflight.devices import accelerators_for, require_device
from manywheel.preflight.drivers import Stubs, expose_real_drivers
from manywheel.preflight.imports import Importer, skipped_imports
from manywheel.preflight.install import Preparation, built_for, wrong_torch
from manywheel.preflight.interpreter import Interpreter
from manywheel.preflight.observation import NOT_TESTED, Observation
from manywheel.preflight.origins import Classifier, LoadedLibrary, Rules, worst_of_each
from manywheel.preflight.report import PreflightReport
from manywheel.preflight.smoke import judge_checks
from manywheel.preflight.split import split_sites, when_split
from manywheel.preflight.subject import Subject
from manywheel.preflight.system import describe_system
from manywheel.progress import SILENT, Progress
from manywheel.text import masked


def preflight_wheel(
    given: Path | str, options: PreflightOptions, progress: Progress = SILENT, others: Sequence[Path] = ()
) -> PreflightReport:
    """With `installed` or `from_index`, a requirement may be given instead of a file.

    `others` are wheels that may meet its requirements.
    """
    progress.subject(os.path.basename(masked(str(given))))
    job = _Job(str(given), options, others, progress)
    try:
        with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
            job.run(Path(scratch).resolve())
        return job.report()
    except OSError as problem:
        return job.report(FaultError.from_os_error(problem))
    except ManywheelError as problem:
        return job.report(problem)
    finally:
        progress.pause()


class _Job:
    """Gathers as it goes, so that a report of a job that was cut short still has what is known."""

    def __init__(
        self, given: str, options: PreflightOptions, others: Sequence[Path], progress: Progress
    ) -> None:
        self._given, self._options, self._progress = given, options, progress
        self._preparation = Preparation(options, others, progress)
        self._real_drivers: list[Path] = []
        self._findings = list(options.unused())
        self._imports: list[Observation] = []
        self._libraries: list[LoadedLibrary] = []
        self._checks: list[smoke.Check] = []

    def run(self, scratch: Path) -> None:
        subject, interpreter, contents = self._preparation.run(self._given, scratch)
        self._progress.stage("importing")
        self._real_drivers = expose_real_drivers(scratch / "drivers", self._options.catalog.is_driver)
        self._imports, processes = self._import(subject, interpreter, contents, scratch / "stubs")
        self._libraries = worst_of_each(library for libraries in processes for library in libraries)
        self._findings += [run.failure for run in self._imports if run.failure]
        imports_work = not has_errors(self._findings)
        self._findings += origins.borrowed(self._libraries)
        self._findings += origins.second_runtimes(processes, contents)
        self._findings += origins.stubs_used(self._imports)
        self._findings += origins.symlinked(contents) if self._options.installed else ()
        self._findings += skipped_imports(contents, self._options) if self._options.skip_import else ()
        if all(run.passed for run in self._imports):
            self._findings += origins.never_loaded(self._imports, self._libraries, contents)
        uses_torch = TORCH in subject.requires or any(TORCH in run.modules for run in self._imports)
        if uses_torch:
            self._findings += wrong_torch(subject, contents, self._options.catalog)
        if self._options.split_sites and imports_work:
            self._progress.stage("importing from separate folders")
            self._import_split(subject, split_sites(interpreter, contents, scratch / "split"), scratch)
        if self._options.require_device:
            self._require_device(
                subject, interpreter, contents.distributions.get(TORCH) if uses_torch else None
            )
        if self._options.smoke and imports_work:
            self._run_smoke(subject, interpreter, contents)
        else:
            names = map(smoke.script_name, self._options.smoke)
            self._checks = [smoke.Check(name, name, smoke.NOT_RUN, "an import failed") for name in names]

    def report(self, problem: ManywheelError | None = None) -> PreflightReport:
        known = self._preparation
        findings = (*known.notes, *self._findings, *(problem.findings if problem else ()))
        is_untested = any(finding.code == NOT_TESTED for finding in findings)
        is_untested |= {check.status for check in self._checks} == {smoke.NOT_RUN}
        if has_errors(self._findings):
            exit_code = FaultError.exit_code
        elif problem:
            exit_code = problem.exit_code
        else:
            exit_code = UntestableError.exit_code if is_untested else 0
        return PreflightReport(
            Path(masked(self._given)),
            exit_code,
            tuple(
                replace(f, cause=masked(f.cause), file=masked(f.file), fix=masked(f.fix)) for f in findings
            ),
            known.base.version if known.base else "",
            tuple(self._imports),
            tuple(self._libraries),
            tuple(map(masked, known.indexes)),
            tuple(replace(check, detail=masked(check.detail)) for check in self._checks),
            describe_system(known.base, known.contents, self._options.catalog) if known.base else None,
            self._is_about_devices(),
        )

    def _is_about_devices(self) -> bool:
        variant = variants.parse(self._given.rpartition("/")[2].partition("+")[2])
        is_labelled = variant is not None and variant.accelerator.has_device
        loads = any(is_gpu_runtime(library.name, self._options.catalog) for library in self._libraries)
        return self._options.require_device or is_labelled or loads

    def _import(
        self, subject: Subject, interpreter: Interpreter, contents: Contents, stub_folder: Path
    ) -> tuple[list[Observation], list[list[LoadedLibrary]]]:
        """Each import, and the libraries of its process."""
        platform = Platform(interpreter.machine, "glibc" if interpreter.glibc else "musl")
        # The policy of the wheel's oldest tag, since that is its widest promise.
        claimed = [platform.policy_for(tag) for tag in linux_tags(subject.name)]
        policy = next((policy for policy in platform.policies if policy in claimed), platform.policies[-1])
        host = Host(platform, SearchSettings(sysroot=interpreter.sysroot))
        rules = Rules(policy, self._options.catalog.is_driver, self._options.allow, host.is_system_folder)
        stubs = Stubs(stub_folder, contents, platform.target)
        runs = Importer(interpreter, contents, rules, self._real_drivers, stubs, self._options).import_all()
        return runs, [Classifier(run, interpreter, contents, rules).libraries() for run in runs]

    def _import_split(self, subject: Subject, interpreter: Interpreter, scratch: Path) -> None:
        """Only what the ordinary layout did not show is reported."""
        contents = Contents(interpreter, subject.name.distribution)
        runs, processes = self._import(subject, interpreter, contents, scratch / "split" / "stubs")
        failed_before = {run.module for run in self._imports if run.failure}
        known = {library.path for library in self._libraries if library.origin == "borrowed"}
        libraries = worst_of_each(library for libraries in processes for library in libraries)
        borrowed = [lib for lib in libraries if lib.origin == "borrowed" and lib.path not in known]
        failures = [run.failure for run in runs if run.failure and run.module not in failed_before]
        self._findings += map(when_split, [*failures, *origins.borrowed(borrowed)])
        self._imports += [replace(run, split_sites=True) for run in runs]
        self._libraries += borrowed

    def _variables(self, subject: Subject, interpreter: Interpreter) -> dict[str, str]:
        passed = smoke.smoke_variables(interpreter, subject.label, self._real_drivers, self._options.pass_env)
        return {**passed, **self._options.cache_variables}

    def _require_device(self, subject: Subject, interpreter: Interpreter, torch: Distribution | None) -> None:
        self._progress.stage("looking for the device")
        labelled = variants.parse(subject.label)
        variant = labelled.base if labelled else built_for(torch) if torch else ""
        accelerators = accelerators_for(variant, self._libraries)
        variables = self._variables(subject, interpreter)
        self._findings += require_device(accelerators, interpreter, variables, self._options.timeout)

    def _run_smoke(self, subject: Subject, interpreter: Interpreter, contents: Contents) -> None:
        variables = self._variables(subject, interpreter)
        checks = []
        for script in dict.fromkeys(self._options.smoke):
            self._progress.stage(f"running {smoke.script_name(script)}")
            checks += smoke.run_script(script, interpreter, variables, self._options)
        self._checks, findings = judge_checks(checks, contents, self._options)
        self._findings += findings
