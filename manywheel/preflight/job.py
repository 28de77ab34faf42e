"""The preflight of one wheel: install, import, judge."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from threading import Event

from manywheel.archive.reader import ZipReader
from manywheel.archive.wheelname import WheelName
from manywheel.cores import run_all, usable_cores
from manywheel.errors import FaultError, ManywheelError, UntestableError
from manywheel.findings import Finding, error, has_errors
from manywheel.inventory import read_identity
from manywheel.loader.host import Host, SearchSettings
from manywheel.loader.platform import Platform, linux_tags
from manywheel.loader.policy import Policy
from manywheel.preflight.child import NOT_TESTED, Observation, observe_import
from manywheel.preflight.contents import Contents
from manywheel.preflight.environment import Interpreter, choose_interpreter, install
from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.origins import ORIGINS, Classifier, LoadedLibrary, Rules
from manywheel.preflight.report import PreflightReport
from manywheel.progress import SILENT, Progress


def preflight_wheel(wheel: Path, options: PreflightOptions, progress: Progress = SILENT) -> PreflightReport:
    progress.subject(wheel.name)
    try:
        with ZipReader(wheel) as reader:
            name = read_identity(reader).name
        base = choose_interpreter(name, options)
        with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
            progress.stage("installing")
            interpreter = install(wheel, base, Path(scratch, "env"), options)
            progress.stage("importing")
            return _test(wheel, name, interpreter, options)
    except OSError as problem:
        return PreflightReport(wheel, FaultError.exit_code, FaultError.from_os_error(problem).findings)
    except ManywheelError as problem:
        return PreflightReport(wheel, problem.exit_code, problem.findings)
    finally:
        progress.pause()


def _test(
    wheel: Path, name: WheelName, interpreter: Interpreter, options: PreflightOptions
) -> PreflightReport:
    contents = Contents(interpreter, name.distribution)
    platform = _platform(interpreter, contents)
    is_system_folder = Host(platform, SearchSettings()).is_system_folder
    rules = Rules(_policy(name, platform), options.catalog.is_driver, options.allow, is_system_folder)
    observations = _import_all(interpreter, contents, options, rules)
    seen = [lib for run in observations for lib in Classifier(run, interpreter, contents, rules).libraries()]
    seen.sort(key=lambda library: (ORIGINS.index(library.origin), library.shown_path))
    # One library may be the interpreter's in one process and borrowed in another: the worse counts.
    worst = {library.path: library for library in seen}
    libraries = [library for library in seen if worst[library.path] is library]
    findings = [run.failure for run in observations if run.failure]
    findings += [_borrowed(library) for library in libraries if library.origin == "borrowed"]
    untested = UntestableError.exit_code if any(finding.code == NOT_TESTED for finding in findings) else 0
    exit_code = FaultError.exit_code if has_errors(findings) else untested
    return PreflightReport(
        wheel, exit_code, tuple(findings), interpreter.version, tuple(observations), tuple(libraries)
    )


def _import_all(
    interpreter: Interpreter, contents: Contents, options: PreflightOptions, rules: Rules
) -> list[Observation]:
    """The packages, then each extension module below them that they did not load themselves."""
    packages = list(options.imports) or contents.top_level()
    if not packages:
        raise UntestableError.of(
            "nothing-to-import", "holds no package or module", fix="name one with --import"
        )

    stop = Event()

    def observe(module: str) -> Observation:
        return observe_import(interpreter, [module], options.timeout, rules.users_supply, stop)

    observations = run_all(observe, packages, usable_cores(), stop)
    tried = {*packages, *(module for run in observations for module in run.modules)}
    working = tuple(f"{run.module}." for run in observations if run.passed)
    remaining = [m for m in sorted(contents.extension_modules()) if m.startswith(working) and m not in tried]
    return observations + [_leniently(run) for run in run_all(observe, remaining, usable_cores(), stop)]


def _leniently(run: Observation) -> Observation:
    """A module that loaded, and then missed an optional Python package, is no fault of the binaries."""
    if run.failure and run.failure.cause.splitlines()[-1].startswith("ModuleNotFoundError: No module named"):
        return replace(run, failure=replace(run.failure, code="optional-import-failed", severity="warning"))
    return run


def _platform(interpreter: Interpreter, contents: Contents) -> Platform:
    python = contents.elf(os.path.realpath(interpreter.executable))
    return Platform(interpreter.machine, (python and python.libc) or "glibc")


def _policy(name: WheelName, platform: Platform) -> Policy:
    """The one of the wheel's oldest tag, since that is its widest promise."""
    claimed = [platform.policy_for(tag) for tag in linux_tags(name)]
    return next((policy for policy in platform.policies if policy in claimed), platform.policies[-1])


def _borrowed(library: LoadedLibrary) -> Finding:
    wanted = f", for {library.wanted_by}" if library.wanted_by else ""
    return error(
        "borrowed-library",
        f"{library.name} was borrowed from this machine ({library.path}){wanted}; users may not have it",
        fix="run `manywheel repair`, with --include NAME for a library that is opened at run time; "
        "or pass --allow NAME if users are meant to supply it",
    )
