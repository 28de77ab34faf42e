"""Reading the top level of a config file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from manywheel.catalog import runtimes
from manywheel.config import jobs, pins, sections, spelling
from manywheel.config.model import Config, Edit, Release
from manywheel.config.targets import read_pull_request, read_rule, read_target
from manywheel.config.yaml_fields import Field, Mistakes, boolean, integer, read
from manywheel.errors import InputError

RELEASE_KEYS = ("version_file", "base", "remote", "edits")
EDIT_KEYS = ("files", "find", "replace", "expect")


def read_release(section: Field) -> Release:
    given = section.mapping(RELEASE_KEYS)
    return Release(
        version_file=given.value("version_file", spelling.source) or "",
        base=given.value("base", spelling.git_name) or "",
        remote=given.value("remote", spelling.git_name) or "",
        edits=tuple(filter(None, map(_edit, given.listed("edits")))),
    )


def _edit(item: Field) -> Edit | None:
    given = item.mapping(EDIT_KEYS)
    if missing := [f"`{key}`" for key in EDIT_KEYS if key not in given]:
        fix = "an edit has files, find, replace, and the number of matches to expect"
        item.refuse(f"this edit has no {' and no '.join(missing)}", fix, "config-missing-key")
        return None
    files = tuple(filter(None, (glob.value(spelling.source) for glob in given["files"].required_items())))
    find = given["find"].verbatim()
    if not find and given["find"].is_scalar:
        given["find"].refuse("has no value")
    return Edit(
        item.line, files, find, given["replace"].verbatim(), given.value("expect", spelling.positive) or 0
    )


FORMAT = 1
KEYS = (
    "format",
    "project",
    "source",
    "install_from",
    "python",
    "torch",
    "abi3",
    "targets",
    "exclude",
    "pull_request",
    "nightly",
    "runners",
    "env",
    "secrets",
    "hooks",
    "caches",
    "actions",
    "runtimes",
    "release",
    *sections.SECTIONS,
)


def load(path: Path) -> Config:
    """Read a config, or raise one InputError that holds every mistake in it. No key is required."""
    root = read(path)
    if root is None:
        return Config(path)
    mistakes = Mistakes(path)
    given = Field("", root, mistakes).mapping(KEYS)
    if "format" in given:
        _check_format(given["format"], path)
    config = Config(
        path,
        project=given.value("project", spelling.project) or "",
        source=given.value("source", spelling.source) or ".",
        install_from=given.value("install_from", spelling.install_from) or "",
        pythons=given.words("python", spelling.python),
        torches=given.words("torch", spelling.torch),
        abi3=given.value("abi3", boolean) or False,
        targets=tuple(filter(None, map(read_target, given.listed("targets")))),
        exclusions=tuple(map(read_rule, given.listed("exclude"))),
        pull_request=given.read("pull_request", read_pull_request),
        nightly=given.value("nightly", spelling.schedule) or "",
        runners=given.read("runners", jobs.read_runners) or {},
        env=given.read("env", jobs.read_env) or {},
        secrets=given.words("secrets", jobs.secret),
        hooks=given.read("hooks", jobs.read_hooks) or {},
        caches=given.read("caches", jobs.read_caches) or {},
        actions=given.read("actions", jobs.read_actions) or {},
        build=given.read("build", sections.read) or {},
        repair=given.read("repair", sections.read) or {},
        check=given.read("check", sections.read) or {},
        preflight=given.read("preflight", sections.read) or {},
        publish=given.read("publish", sections.read) or {},
        release=given.read("release", read_release) or Release(),
        runtimes=given.read("runtimes", _runtimes) or {},
        pins=pins.load(pins.path_for(path)),
    )
    mistakes.raise_if_any()
    return config


def _check_format(field: Field, path: Path) -> None:
    number = field.value(integer)
    if number is not None and number > FORMAT:
        # Raised alone: the keys of a newer format are not mistakes.
        cause = f"this file has format {number}, and this manywheel reads format {FORMAT}"
        raise InputError.of("config-format", cause, file=f"{path}:{field.line}", fix="upgrade manywheel")
    if number is not None and number < 1:
        field.refuse(f"there is no format {number}", f"write `format: {FORMAT}`")


def _runtimes(section: Field) -> Mapping[str, object]:
    additions = section.plain()
    try:
        runtimes.load(additions)
    except runtimes.CatalogError as problem:
        section.mistakes.add(
            section.line, "config-value", str(problem), "see docs/libraries.md for the fields"
        )
        return {}
    return dict(additions)
