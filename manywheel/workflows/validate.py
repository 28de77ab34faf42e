"""Find the problems that would otherwise show only when the generated workflows run on GitHub."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from manywheel.config import DEFAULT_PATH, Config
from manywheel.config.jobs import GENERAL, PUBLISHER
from manywheel.config.workflow_files import SECOND_NAME, WORKFLOW_FOLDER, call_interface, main_workflow
from manywheel.findings import Finding, error, note, warning
from manywheel.matrix import Matrix
from manywheel.matrix.jobs import job_containers
from manywheel.matrix.lanes import HOSTED_MINUTES, hosted_architecture
from manywheel.matrix.outlets import outlet_findings
from manywheel.repository import default_branch
from manywheel.text import path_matches
from manywheel.workflows import action_pins, render
from manywheel.workflows.render import INSTALL_VARIABLE

MAX_LANES = 256  # GitHub's limit on a job matrix. It also keeps the run's plan within a variable's size.
MAX_FILE_BYTES = 500_000
SELF_HOSTED_MINUTES = 5 * 24 * 60


def check_config(config: Config, matrix: Matrix, root: Path) -> Iterator[Finding]:
    """Report settings that GitHub would refuse, or that would not work in the workflows as intended."""
    yield from _check_github_limits(config, matrix)
    yield from _check_publishing(config, matrix)
    yield from _check_job_setup(config, root)
    yield from _check_job_containers(config, matrix)
    yield from _check_overridden_options(config, matrix)
    yield from _check_device_tests(config, matrix)


def check_repository(config: Config, root: Path) -> Iterator[Finding]:
    """Report where the workflows do not fit the repository around them, and templates that are never used."""
    yield from _check_other_wheels(config, root)
    if not (config.upstream or (root / config.source).is_dir()):
        yield warning("config-value", f"source: there is no folder {config.source}", file=str(config.path))
    branches = config.workflow_options.branches
    if (default := default_branch(root)) and not any(path_matches(default, glob) for glob in branches):
        cause = f"a push to the default branch, {default}, starts no run"
        yield warning(
            "config-value", cause, file=str(config.path), fix=f"add `workflows: {{branches: [{default}]}}`"
        )
    if not config.workflow_options.file and main_workflow(config, root) == SECOND_NAME:
        cause = f"the main workflow is {SECOND_NAME}, so that a wheels.yml of your own can stay"
        fix = f"make sure that only one of them publishes, and add `workflows: {{file: {SECOND_NAME}}}`"
        yield note("workflow-renamed", cause, fix=fix)
    if not (root / ".git").exists() and any((folder / ".git").exists() for folder in root.resolve().parents):
        cause = "this folder is not the repository's root, and GitHub reads workflows only there"
        yield warning(
            "not-at-root", cause, fix="run this command in the root, and set `source` to the project's folder"
        )
    for path in render.unused_files(root):
        yield warning(
            "template-unused",
            "is neither rendered nor included by a template, so it has no effect",
            file=str(path),
            fix="name it hooks.j2 if it defines hooks, or NAME.yml.j2 if it is a workflow",
        )


def check_files(config: Config, files: Mapping[Path, str]) -> Iterator[Finding]:
    """Report rendered files that are too large for GitHub, and entries of `actions` that no file uses."""
    for name in sorted(config.actions.keys() - action_pins.found_in(files.values()).keys()):
        yield warning("config-unused", f"no workflow uses the action {name}", file=str(config.path))
    for path, text in files.items():
        if len(text.encode()) > MAX_FILE_BYTES:
            cause = "would be over 500 KB, and GitHub starts no run from such a file"
            yield error("github-limit", cause, file=str(path), fix="build fewer lanes")


def _check_github_limits(config: Config, matrix: Matrix) -> Iterator[Finding]:
    refuse = partial(error, "github-limit", file=str(config.path))
    if (count := len(matrix.lanes) + len(matrix.tests)) > MAX_LANES:
        cause = f"{count} lanes are more than the {MAX_LANES} that one run can hold"
        yield refuse(cause, fix="`exclude` some lanes, or keep older torch versions on a release branch")
    for lane in matrix.lanes:
        if hosted_architecture(lane.runner) and lane.timeout > HOSTED_MINUTES:
            cause = (
                f"{lane.name} has a timeout of {lane.timeout} minutes, "
                f"but a GitHub-hosted runner stops a job after {HOSTED_MINUTES}"
            )
            yield refuse(cause, fix="use a self-hosted runner, or lower `timeout`")
        elif lane.timeout > SELF_HOSTED_MINUTES:
            yield refuse(
                f"{lane.name} has a timeout of {lane.timeout} minutes, but GitHub stops any job after 5 days",
                fix="lower `timeout`",
            )


def _check_publishing(config: Config, matrix: Matrix) -> Iterator[Finding]:
    refuse = partial(error, "config-value", file=str(config.path))
    warn = partial(warning, "config-publish", file=str(config.path))
    kind = config.destination_kind
    if kind not in ("", "folder", "s3", "github"):
        yield refuse(
            f"publish: {kind}:// is not a supported destination",
            fix="give a folder, s3://BUCKET or github://OWNER/REPO",
        )
    if kind == "folder" and not str(config.publish["to"]).startswith("/"):
        yield warn(
            "`to` is a folder inside the checkout, so the next job will delete the published wheels",
            fix="use an absolute path",
        )
    pages = posixpath.normpath(config.pages_folder)
    if kind == "github" and pages.partition("/")[0] in ("", ".", ".."):
        yield refuse(
            f"pages: a job cannot check out the {config.publishing.pages_branch} branch into {pages}",
            fix="name a folder inside the repository",
        )
    yield from outlet_findings(config, matrix)
    if kind != "github" and (unused := sorted(config.publish.keys() & {"pages_branch", "pages_path"})):
        yield warn(f"`{unused[0]}` has no effect, because `to` is not github://", fix="remove it")
    if kind and "url" not in config.publish:
        cause = "published wheels will not be test-installed, because the index's address is not known"
        yield warn(cause, fix="add `url` under `publish`")
    url, folder = str(config.publish.get("url", "")).rstrip("/"), config.publishing.pages_path
    # Pages may serve the folder docs/ as the site's root.
    if (
        kind == "github"
        and url
        and folder not in (".", "docs")
        and not url.endswith(posixpath.basename(folder))
    ):
        yield warn(f"`url` does not end in the index's folder, {folder}", fix="add that folder to `url`")
    publisher = config.runners.get(PUBLISHER) or config.runners.get(GENERAL)
    others = [labels for name, labels in config.runners.items() if name != PUBLISHER]
    is_trusted = kind == "folder" or (kind == "s3" and "aws_role" not in config.publish)
    if is_trusted and publisher in others:
        cause = "the runner that can write to the index also runs the code of pull requests"
        yield warn(cause, fix=f"give `{PUBLISHER}` under `runners` a machine of its own")
    if not publisher:
        fix = f"add a self-hosted runner, as `runners: {{{PUBLISHER}: LABEL}}`"
        if kind == "folder":
            yield warn("`to` is a folder on a GitHub-hosted runner, and is lost when the job ends", fix=fix)
        elif kind == "s3" and "aws_role" not in config.publish:
            yield warn("a GitHub-hosted runner has no credentials for S3", fix=f"add `aws_role`, or {fix}")


def _check_job_setup(config: Config, root: Path) -> Iterator[Finding]:
    warn = partial(warning, file=str(config.path))
    if not config.install_from:
        cause = f"without `install_from`, the jobs need the repository variable {INSTALL_VARIABLE}"
        cause += ", which pull requests from forks do not get"
        yield warn(
            "config-no-install-source", cause, fix="add `install_from: git+https://HOST/manywheel@COMMIT`"
        )
    if not config.path_below(root):
        cause = f"the config is outside the repository, so the jobs will read {DEFAULT_PATH} instead"
        yield warn(
            "config-outside",
            cause,
            fix=f"move the config to {DEFAULT_PATH}, or run this command from the repository's root",
        )


def _check_job_containers(config: Config, matrix: Matrix) -> Iterator[Finding]:
    refuse = partial(error, "config-value", file=str(config.path))
    for lane in (lane for lane in matrix.lanes if job_containers(config, lane).test):
        if not lane.image:
            yield refuse(
                f"`job_containers` needs an image to build {lane.name} in", fix="remove `image: none`"
            )
        elif "manylinux2014" in lane.image:
            cause = f"`job_containers`: GitHub's actions cannot run in {lane.image}, the image of {lane.name}"
            yield refuse(cause, fix="use manylinux_2_28, or build this target on a runner that has Docker")


def _check_other_wheels(config: Config, root: Path) -> Iterator[Finding]:
    if not (name := config.workflow_options.other_wheels):
        return
    refuse = partial(error, "config-value", file=str(config.path))
    if not (interface := call_interface(config, root)):
        cause = f"other_wheels: {WORKFLOW_FOLDER / name} is missing, or is not a reusable workflow"
        yield refuse(cause, fix="add `workflow_call:` under its `on:`")
        return
    for kind, passed in (("inputs", ("version",)), ("secrets", config.secrets)):
        for key, declared in getattr(interface, kind).items():
            if key not in passed and isinstance(declared, dict) and declared.get("required") == "true":
                fix = "make it optional" + ", or list it under `secrets`" * (kind == "secrets")
                yield refuse(f"other_wheels: {name} requires {key}, which it would not be given", fix=fix)
    if isinstance(version := interface.inputs.get("version"), dict) and version.get("type") != "string":
        yield refuse(f"other_wheels: the input `version` of {name} is not a string", fix="add `type: string`")
    # GitHub would refuse to start the calling workflow, even for a job that is skipped.
    if more := sorted(p for p in interface.permissions if p != "contents: read" and not p.endswith("none")):
        cause = f"other_wheels: {name} asks for `{more[0]}`, and is granted only `contents: read`"
        yield refuse(cause, fix="remove the jobs that publish or attest from it, and their permissions")


def _check_overridden_options(config: Config, matrix: Matrix) -> Iterator[Finding]:
    warn = partial(warning, file=str(config.path))
    for key in ("local_version", "build_tag"):
        if any(key in lane.options(config, "repair") for lane in matrix.lanes):
            fix = "remove the key: the label comes from `label`, and the build tag from the run"
            yield warn("config-overridden", f"the workflows override `{key}` under `repair`", fix=fix)
    if any(cache.variable == "SCCACHE_DIR" for cache in config.caches.get("build", ())):
        cause = (
            "the workflows keep each lane's compiler cache by themselves, and do not use SCCACHE_DIR for it"
        )
        yield warn("config-overridden", cause, fix="remove it from `caches`, unless a hook runs sccache")
    if any(lane.options(config, "preflight").get("require_device") for lane in matrix.lanes):
        cause = "`require_device` also applies to the preflight job, whose runner may have no device"
        yield warn("config-overridden", cause, fix="remove it: the device test job always requires a device")


def _check_device_tests(config: Config, matrix: Matrix) -> Iterator[Finding]:
    warn = partial(warning, file=str(config.path))
    for test in matrix.tests:
        options = test.options(config, "preflight")
        if test.runner and options.get("smoke") == ("torch",) and not options.get("device_smoke"):
            cause = f"`smoke: torch` has no check for a {test.accelerator.name}, so {test.name} will fail"
            yield warn("config-value", cause, fix="give that target `preflight: {device_smoke: FILE}`")
    untested = [lane for lane in matrix.lanes if lane.accelerator.has_device and not lane.device_runner]
    not_run = [test for test in matrix.tests if not test.runner]
    if names := dict.fromkeys(group.accelerator.name for group in (*untested, *not_run)):
        cause = f'device tests with no runner will report "not run": {", ".join(names)}'
        fix = "under `runners`, add a runner that has the device"
        yield note("config-no-runner", cause, file=str(config.path), fix=fix)
