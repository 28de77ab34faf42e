"""The steps of a workflow run that lead to a release: asking the hosts, gathering files, and publishing."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.catalog import variants
from manywheel.catalog.variants import NIGHTLY
from manywheel.check.job import check_wheels
from manywheel.config import Config
from manywheel.errors import FaultError, InputError
from manywheel.findings import Finding, error, has_errors, warning
from manywheel.http import Client
from manywheel.matrix import Matrix
from manywheel.matrix.outlets import wrong_torch_on_pypi
from manywheel.options.check import CheckOptions
from manywheel.pipeline.plan import RunPlan
from manywheel.release import attach, pypi
from manywheel.release.assets import Releases
from manywheel.release.git import Git
from manywheel.release.github import GitHub
from manywheel.release.index.checks import errors_about
from manywheel.release.index.manifest import is_built_elsewhere, stored_file
from manywheel.release.index.stores import pages_branch
from manywheel.release.simple_index import read_project
from manywheel.repair.relabel import relabel
from manywheel.text import first_few
from manywheel.wheel.filename import SDIST_SUFFIX, WheelName

_POLL_SECONDS = 15


def ask_hosts(
    config: Config, matrix: Matrix, run: RunPlan, variables: Mapping[str, str]
) -> tuple[RunPlan, list[Finding]]:
    """Find out what PyPI or GitHub would refuse, while nothing is built or spent yet.

    Return the plan without what must be skipped, and the warnings. Raise one error with everything else.
    """
    findings: list[Finding] = []
    on_a_nightly = [lane.name for lane in matrix.lanes if lane.torch == NIGHTLY and lane.name in run.lanes]
    if on_a_nightly and run.channel != NIGHTLY:
        cause = f"{first_few(on_a_nightly)} is built against torch's nightly, which PyTorch will delete"
        findings.append(
            warning("config-value", cause, fix="remove `nightly` from `torch` with `release.edits`")
        )
    if run.pypi_names:
        in_run = (lane for lane in matrix.lanes if not run.only or lane.name in run.lanes)
        wrong = wrong_torch_on_pypi(config, replace(matrix, lanes=tuple(in_run)))
        findings += (replace(finding, severity="error") for finding in wrong)
        releases = pypi.PypiRelease.read(config, run.pypi_names, run.version)
        # A promotion may be repeated, and then finds its own files there.
        findings += pypi.readiness(config, releases, is_new=not run.only and run.action != "promote")
        findings += pypi.unreleased(config, run.version) if run.only and run.is_release else ()
        names = [release.name for release in releases if not release.closed]
        login = pypi.login_address(config) if names else ""
        run = replace(run, pypi=run.pypi and bool(names), pypi_names=names, pypi_login=login)
    if run.action != "none" and config.destination_kind == "github":
        findings += pages_branch.readiness(index_releases(config), config.publishing, Git(Path()))
    if run.has_outlets and config.publishing.attach:
        findings += attach.readiness(own_releases(variables), run.tag)
    if has_errors(findings):
        raise FaultError(*findings)
    return run, findings


def index_releases(config: Config, on_wait: Callable[[str], None] | None = None) -> Releases:
    """Return the releases of the repository that a github:// index is in."""
    repository = str(config.publish["to"]).partition("://")[2].strip("/")
    return Releases(repository, GitHub.from_environment(on_wait=on_wait))


def own_releases(variables: Mapping[str, str], on_wait: Callable[[str], None] | None = None) -> Releases:
    """Return the releases of the repository that the workflow runs in."""
    if not (repository := variables.get("GITHUB_REPOSITORY")):
        raise InputError.of("usage", "`publish.attach` needs the variable GITHUB_REPOSITORY")
    return Releases(repository, GitHub.from_environment(on_wait=on_wait))


def files_in(folder: Path) -> list[Path]:
    """List the wheels and sdists in and below a folder."""
    return sorted(path for path in folder.rglob("*") if path.name.endswith((".whl", SDIST_SUFFIX)))


def gather(config: Config, run: RunPlan, found: Path, folder: Path, options: CheckOptions) -> list[Path]:
    """Check the files of the user's own workflow, and put them into `folder` with the run's version.

    Like manywheel's own builds, a wheel gets that version whatever the project's build has given it.
    """
    paths = files_in(found)
    errors = [
        error("unexpected-wheel", why, file=p.name, fix=fix)
        for p in paths
        for why, fix in _misfit(config, run, p)
    ]
    if not paths:
        cause = f"{config.workflow_options.other_wheels} uploaded no wheel in an artifact that matches"
        fix = "set `workflows.other_artifacts` to the names of its artifacts"
        errors.append(error("wheel-missing", f"{cause} {config.workflow_options.other_artifacts}", fix=fix))
    if errors:
        raise FaultError(*errors)
    folder.mkdir(parents=True, exist_ok=True)
    gathered = [_with_version(path, run, folder) for path in paths]
    for report in check_wheels(gathered, options):
        errors += errors_about(report.input.name, report.findings)
    if errors:
        raise FaultError(*errors)
    return gathered


def _misfit(config: Config, run: RunPlan, path: Path) -> Iterator[tuple[str, str]]:
    """Yield the reason and the fix if a file of the user's workflow cannot join the release."""
    file = stored_file(path.name)
    if not file or file.project != canonicalize_name(config.project):
        yield f"is not a wheel or an sdist of {config.project}", "leave it out of the artifacts"
    elif not is_built_elsewhere(file):
        yield (
            "is for a platform that manywheel builds for",
            "list it under `targets`, and skip it in your workflow",
        )
    elif file.is_sdist and config.sdist:
        yield "is a second sdist", "leave it out of the artifacts, or remove `sdist: true`"
    elif file.is_sdist and file.version != Version(run.version):
        yield f"is not of the version {run.version}", "leave it out of the artifacts, and set `sdist: true`"


def _with_version(path: Path, run: RunPlan, folder: Path) -> Path:
    if path.suffix == ".whl":
        name = WheelName.parse(path.name)
        label = name.label if variants.accelerator_name(name.label) else ""  # and not a commit hash
        if (name.version, name.build) != (version := "+".join(filter(None, (run.version, label))), ""):
            return relabel(path, folder, version, build_tag="")
    return Path(shutil.copy(path, folder))


def publish_commands(
    config: Config, matrix: Matrix, run: RunPlan, folder: Path, lane: str | None
) -> list[list[str]]:
    """Return the manywheel commands, as argument lists, that carry out a run's action on the index.

    `folder` holds the run's files. `lane` is set when a lane publishes its own nightly wheels, which every
    lane does if the index is on S3.
    """
    kind, files = config.destination_kind, files_in(folder)
    flags = [f"--pages={pages_checkout(config)}"] if kind == "github" else []
    commit = [f"--commit={run.commit}"] if run.commit else []
    if run.action == "promote":
        # The candidate's own run has required every job, so whatever it lacks was dropped on purpose.
        return [
            [
                "release",
                "promote",
                run.version,
                f"--candidate={run.candidate}",
                "--allow-fewer",
                *flags,
                *commit,
            ]
        ]
    if run.action == "test":
        return [_publish_command(files, run.only, [*flags, *commit])]
    if run.action in ("add", "release"):
        return [_publish_command(files, run.only, [*flags, "--channel=release", *commit])]
    if run.action != "nightly":
        return []
    # A nightly publishes whichever wheels were built. The job `complete` fails if any lane is missing.
    wheels = [path for path in files if path.suffix == ".whl"]
    names = [WheelName.parse(wheel.name) for wheel in wheels]
    arrived = [build.name for build in matrix.builds if any(map(build.accepts, names))]
    publishing = [_publish_command(wheels, arrived, flags)] if lane or kind != "s3" else []
    prunes = not lane and config.publish.keys() & {"keep_days", "keep_count"}
    return [*publishing, *([["release", "prune", *flags]] if prunes else [])]


def pages_checkout(config: Config) -> Path:
    """Return the folder into which the workflow checks out the branch that GitHub Pages serves."""
    return Path(config.pages_folder)


def _publish_command(files: Sequence[Path], only: Sequence[str], flags: Sequence[str]) -> list[str]:
    if not files:
        raise FaultError.of("wheel-missing", "no build produced a wheel, so there is nothing to publish")
    return ["publish", *map(str, files), *(f"--only={glob}" for glob in only), *flags]


def wait_for_wheel(index: str, project: str, glob: str, seconds: float) -> None:
    """Wait until an index lists a wheel that matches a glob. GitHub Pages and CDNs can take minutes."""
    deadline, client = time.monotonic() + seconds, Client()
    while not any(fnmatchcase(link.name, glob) for link in read_project(client, index, project).links):
        left = deadline - time.monotonic()
        if left <= 0:
            page = f"{index.rstrip('/')}/{canonicalize_name(project)}/"
            cause = f"still does not list {glob} after {seconds:.0f} s"
            raise FaultError.of("not-served", cause, file=page, fix="check `url` under `publish`")
        time.sleep(min(left, _POLL_SECONDS))
