"""The preflight of one wheel: install, import, judge, then run the smoke checks."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from manywheel.check.assumptions import TORCH
from manywheel.errors import FaultError, ManywheelError, UntestableError
from manywheel.findings import Finding, has_errors
from manywheel.loader.host import Host, SearchSettings
from manywheel.loader.platform import Platform, linux_tags
from manywheel.preflight import judgement, published, smoke
from manywheel.preflight.contents import Contents
from manywheel.preflight.drivers import Stubs, expose_real_drivers
from manywheel.preflight.environment import install
from manywheel.preflight.imports import Importer
from manywheel.preflight.interpreter import Interpreter, choose_interpreter
from manywheel.preflight.observation import NOT_TESTED, Observation
from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.origins import Classifier, LoadedLibrary, Rules, worst_of_each
from manywheel.preflight.report import PreflightReport
from manywheel.preflight.smoke_verdict import judge_checks
from manywheel.preflight.split import split_sites, when_split
from manywheel.preflight.subject import Subject, find_installed, parse_requirement
from manywheel.preflight.system import describe_system
from manywheel.preflight.variants import variant_indexes, wrong_torch
from manywheel.progress import SILENT, Progress


def preflight_wheel(
    given: Path | str, options: PreflightOptions, progress: Progress = SILENT
) -> PreflightReport:
    """With `installed` or `from_index`, a requirement may be given instead of a file."""
    progress.subject(os.path.basename(given))
    job = _Job(given, options, progress)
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

    def __init__(self, given: Path | str, options: PreflightOptions, progress: Progress) -> None:
        self._given, self._options, self._progress = given, options, progress
        self._base: Interpreter | None = None
        self._contents: Contents | None = None
        self._indexes: list[str] = []
        self._real_drivers: list[Path] = []
        self._findings: list[Finding] = []
        self._imports: list[Observation] = []
        self._libraries: list[LoadedLibrary] = []
        self._checks: list[smoke.Check] = []

    def run(self, scratch: Path) -> None:
        subject, interpreter, contents = self._prepare(scratch)
        self._progress.stage("importing")
        self._real_drivers = expose_real_drivers(scratch / "drivers", self._options.catalog.is_driver)
        self._imports, processes = self._import(subject, interpreter, contents, scratch / "stubs")
        self._libraries = worst_of_each(library for libraries in processes for library in libraries)
        self._findings += [run.failure for run in self._imports if run.failure]
        imports_work = not has_errors(self._findings)
        self._findings += judgement.borrowed(self._libraries)
        self._findings += judgement.second_runtimes(processes, contents)
        self._findings += judgement.stubs_used(self._imports)
        self._findings += judgement.symlinked(contents) if self._options.installed else ()
        if all(run.passed for run in self._imports):
            self._findings += judgement.never_loaded(self._libraries, contents)
        if TORCH in subject.requires or any(TORCH in run.modules for run in self._imports):
            self._findings += wrong_torch(subject, contents, self._options.catalog)
        if self._options.split_sites and imports_work:
            self._progress.stage("importing from separate folders")
            self._import_split(subject, split_sites(interpreter, contents, scratch / "split"), scratch)
        if self._options.smoke and imports_work:
            self._run_smoke(subject, interpreter, contents)
        else:
            names = map(smoke.script_name, self._options.smoke)
            self._checks = [smoke.Check(name, name, smoke.NOT_RUN, "an import failed") for name in names]

    def report(self, problem: ManywheelError | None = None) -> PreflightReport:
        findings = (*self._findings, *(problem.findings if problem else ()))
        is_untested = any(finding.code == NOT_TESTED for finding in findings)
        is_untested |= {check.status for check in self._checks} == {smoke.NOT_RUN}
        if has_errors(self._findings):
            exit_code = FaultError.exit_code
        else:
            exit_code = problem.exit_code if problem else UntestableError.exit_code if is_untested else 0
        return PreflightReport(
            Path(self._given),
            exit_code,
            findings,
            self._base.version if self._base else "",
            tuple(self._imports),
            tuple(self._libraries),
            tuple(map(published.without_password, self._indexes)),
            tuple(self._checks),
            describe_system(self._base, self._contents, self._options.catalog) if self._base else None,
        )

    def _prepare(self, scratch: Path) -> tuple[Subject, Interpreter, Contents]:
        options, given = self._options, str(self._given)
        is_file = given.endswith(".whl") or not (options.installed or options.from_index)
        wanted = Subject.of_wheel(Path(given)) if is_file else parse_requirement(given)
        self._base = choose_interpreter(wanted.name if isinstance(wanted, Subject) else None, options)
        if options.installed:
            project = wanted.name.distribution if isinstance(wanted, Subject) else wanted.name
            self._contents = Contents(self._base, project)
            return find_installed(wanted, self._contents, self._base), self._base, self._contents

        wheel = Path(given)
        if options.from_index:
            wheel = self._download(wanted, options.from_index, self._base, scratch / "download")
            self._indexes.append(options.from_index)
        subject = wanted if isinstance(wanted, Subject) else Subject.of_wheel(wheel)
        self._indexes += variant_indexes(subject, options)
        extras = f"[{','.join(wanted.extras)}]" if isinstance(wanted, Requirement) and wanted.extras else ""
        self._progress.stage("installing")
        interpreter = install(
            f"{wheel.absolute()}{extras}", self._base, scratch / "env", self._indexes, options
        )
        self._contents = Contents(interpreter, subject.name.distribution)
        return subject, interpreter, self._contents

    def _download(self, wanted: Subject | Requirement, index: str, base: Interpreter, folder: Path) -> Path:
        self._progress.stage("downloading")
        if isinstance(wanted, Requirement):
            return published.download(str(wanted), index, base, folder, self._options.pre)
        pinned = f"{wanted.name.distribution}=={wanted.name.version}"
        arrived = published.download(pinned, index, base, folder, self._options.pre)
        published.require_same(Path(self._given), arrived, index)
        return arrived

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
        self._findings += map(when_split, [*failures, *judgement.borrowed(borrowed)])
        self._imports += [replace(run, split_sites=True) for run in runs]
        self._libraries += borrowed

    def _run_smoke(self, subject: Subject, interpreter: Interpreter, contents: Contents) -> None:
        variables = smoke.smoke_variables(
            interpreter, subject.label, self._real_drivers, self._options.pass_env
        )
        checks = []
        for script in dict.fromkeys(self._options.smoke):
            self._progress.stage(f"running {smoke.script_name(script)}")
            checks += smoke.run_script(script, interpreter, variables, self._options)
        self._checks, findings = judge_checks(checks, contents, self._options)
        self._findings += findings
