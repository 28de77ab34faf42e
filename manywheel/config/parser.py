"""Parse a config file, starting from its top-level keys."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from manywheel.catalog import runtimes
from manywheel.config import jobs, pins, sections, spelling, yaml_file
from manywheel.config.model import Config, Edit, Key, OptionSection, Release
from manywheel.config.targets import read_pull_request, read_rule, read_target
from manywheel.errors import InputError
from manywheel.options.values import boolean, integer, positive
from manywheel.options.yaml_fields import Field, Mistakes

FORMAT = 1
KEYS = {
    "project": Key("the name of the distribution"),
    "python": Key("the Python versions to build for; `t` marks a free-threaded one, as in `3.14t`"),
    "targets": Key("the accelerators and CPU architectures to build for"),
    "torch": Key("the torch versions to build against; each one multiplies the builds"),
    "abi3": Key("build one stable-ABI wheel for all the Python versions", "`false`"),
    "source": Key("the project's folder, relative to the root of the repository", "`.`"),
    "install_from": Key("the path or URL that the workflows install manywheel from", "a repository variable"),
    "exclude": Key("rules for the builds to leave out"),
    "pull_request": Key(
        "rules for the builds that a pull request runs, or `all` or `none`", "one build for each accelerator"
    ),
    "nightly": Key(
        "when to build nightlies: a time in UTC such as `07:30`, or a cron line",
        "only on a push to the branch `nightly`",
    ),
    "runners": Key("the machines for each CPU architecture, each device and `publish`", "GitHub's own"),
    "env": Key("environment variables for the builds"),
    "secrets": Key("the names of the GitHub secrets that the builds need"),
    "hooks": Key("shell scripts to run: `before_build`, `after_build` and `before_test`"),
    "caches": Key("folders to keep from one run to the next, under `build` and `test`"),
    "actions": Key("the commit and version to pin a GitHub action to", "the catalog's pins"),
    "runtimes": Key("additions to the lists of runtime libraries, such as a new CUDA version"),
    "release": Key("how `release cut` makes a release branch"),
    **{name: Key(f"options for `manywheel {name}`") for name in sections.SECTIONS},
    "format": Key("the version of this file's format; one that is too new is refused", f"`{FORMAT}`"),
}
RELEASE_KEYS = {
    "version_file": Key("the file that states the project's version", "found from the project's files"),
    "base": Key("the commit to cut from", "`HEAD`"),
    "remote": Key("the git remote to push to", "`origin`"),
    "edits": Key("text replacements to make on the release branch"),
}
EDIT_KEYS = {
    "files": Key("globs for the files to edit, from the root of the repository", "required"),
    "find": Key("the text to find", "required"),
    "replace": Key("the text to put in its place", "required"),
    "expect": Key("the number of matches; with any other number, the cut changes nothing", "required"),
}


def load(path: Path) -> Config:
    """Read a config, or raise one InputError that holds every mistake in it. No key is required."""
    root = yaml_file.read(path)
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
        build=given.read("build", sections.read) or OptionSection(),
        repair=given.read("repair", sections.read) or OptionSection(),
        check=given.read("check", sections.read) or OptionSection(),
        preflight=given.read("preflight", sections.read) or OptionSection(),
        publish=given.read("publish", sections.read) or OptionSection(),
        release=given.read("release", _release) or Release(),
        runtimes=given.read("runtimes", _runtimes) or {},
        pins=pins.load(pins.path_for(path)),
    )
    mistakes.raise_if_any()
    return config


def _check_format(field: Field, path: Path) -> None:
    number = field.value(integer)
    if number is not None and number > FORMAT:
        # Report only this, because the keys of a newer format would all look like mistakes.
        cause = f"this file has format {number}, and this manywheel reads format {FORMAT}"
        raise InputError.of("config-format", cause, file=f"{path}:{field.line}", fix="upgrade manywheel")
    if number is not None and number < 1:
        field.refuse(f"there is no format {number}", f"write `format: {FORMAT}`")


def _release(section: Field) -> Release:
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
    return Edit(item.line, files, find, given["replace"].verbatim(), given.value("expect", positive) or 0)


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
