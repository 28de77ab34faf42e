"""Parse a config file's top-level keys. Targets, rules and commands' sections have modules of their own."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from manywheel.catalog import runtimes
from manywheel.catalog.torch_releases import TorchReleases
from manywheel.config import catalog_file, jobs, pins, values, yaml_file
from manywheel.config.model import Config, Edit, Key, OptionSection, Release
from manywheel.config.sections import SECTIONS, read_section
from manywheel.config.source import read_source
from manywheel.config.targets import (
    TARGET_KEYS,
    TORCH_FROM,
    read_label,
    read_pull_request,
    read_rule,
    read_target,
    read_torches,
)
from manywheel.errors import InputError
from manywheel.options import kinds
from manywheel.options.kinds import (
    boolean,
    git_name,
    integer,
    path_in_repository,
    positive,
)
from manywheel.options.yaml_fields import Field, Mistakes

FORMAT = 1
RELEASE_KEYS = {
    "version_file": Key(
        "the file that states the project's version, or a list of those that do",
        "found from the project's files",
    ),
    "base": Key("the commit that the release branch starts from", "`HEAD`"),
    "remote": Key("the git remote to push to", "`origin`"),
    "edits": Key("text replacements to make on the release branch"),
}
EDIT_KEYS = {
    "files": Key("globs for the files to edit, from the root of the repository", "required"),
    "find": Key("the text to find", "required"),
    "replace": Key("the text to put in its place", "required"),
    "expect": Key(
        "the number of matches that must be found; otherwise the cut fails and changes nothing", "required"
    ),
}

KEYS = {
    "project": Key("the name of the distribution"),
    "python": Key("the Python versions to build for; `t` marks a free-threaded one, as in `3.14t`"),
    "targets": Key("the accelerators and CPU architectures to build for"),
    "torch": Key("the torch versions to build against, or `newest 3`; every target is built once for each"),
    "torch_stable_abi": Key(
        "the project uses only torch's stable ABI, so build with the oldest `torch`, and test with each",
        "`false`",
    ),
    "torch_from": Key("`index` installs torch; `image` uses the one that the image already has", "`index`"),
    "abi3": Key(
        "build one stable-ABI wheel for all the Python versions, or for those from a version such as `3.12`",
        "`false`",
    ),
    "py3_none": Key(
        "build one `py3-none` wheel for all the Python versions, for a project with no extension module",
        "`false`",
    ),
    "label": Key(
        "the wheels' local version label: `none`, or a template such as `pt{torch}{accelerator}`",
        "the variant",
    ),
    "sdist": Key("also build a source distribution, and prove that a wheel builds from it", "`false`"),
    "source": Key("the project's folder in this repository, or the URL of another git repository", "`.`"),
    "install_from": Key("the path or URL that the workflows install manywheel from", "a repository variable"),
    "exclude": Key("rules for the builds to leave out"),
    "pull_request": Key(
        "rules for the builds that a pull request runs, or `all` or `none`", "one build for each accelerator"
    ),
    "nightly": Key(
        "when to build nightlies: a time in UTC such as `07:30`, or a cron line",
        "only on a push to the branch `nightly`",
    ),
    "runners": Key(
        "the runner labels for each CPU architecture, each kind of device, `publish` and `general`",
        "GitHub-hosted runners",
    ),
    "env": Key("environment variables for the builds"),
    "secrets": Key("the names of the GitHub secrets that the builds need"),
    "hooks": Key("shell scripts to run: `before_build`, `after_build` and `before_test`"),
    "caches": Key("folders to keep from one run to the next, under `build` and `test`"),
    "actions": Key("the commit and version to pin a GitHub action to", "the catalog's pins"),
    "runtimes": Key("additions to the lists of runtime libraries, such as a new CUDA version"),
    "release": Key("how `release cut` makes a release branch"),
    **{name: Key(f"options for `manywheel {name}`") for name in SECTIONS},
    "test": Key("the project's own tests, which run against the installed wheel"),
    "format": Key("the version of this file's format; one that is too new is refused", f"`{FORMAT}`"),
}


def load(path: Path, learned: TorchReleases | None = None) -> Config:
    """Read a config, or raise one InputError that holds every mistake in it. No key is required.

    `learned` takes the place of the catalog file beside it.
    """
    root = yaml_file.read(path)
    learned = catalog_file.load(catalog_file.path_for(path)) if learned is None else learned
    if root is None:
        return Config(path)
    mistakes = Mistakes(path)
    given = Field("", root, mistakes).mapping(KEYS, dict.fromkeys(TARGET_KEYS, "put it on a target"))
    if "format" in given:
        _check_format(given["format"], path)
    source, upstream = given.read("source", read_source) or (".", None)
    abi3 = given.value("abi3", values.abi3) or False
    py3_none = given.value("py3_none", boolean) or False
    if abi3 and py3_none:
        given["py3_none"].refuse("a wheel cannot be both abi3 and py3-none", "keep one of the two")
    config = Config(
        path,
        project=given.value("project", kinds.distribution_name) or "",
        source=source,
        upstream=upstream,
        install_from=given.value("install_from", values.install_from) or "",
        pythons=given.words("python", values.python),
        torches=given.read("torch", partial(read_torches, learned=learned)) or (),
        torch_stable_abi=given.value("torch_stable_abi", boolean) or False,
        learned=learned,
        torch_from=given.value("torch_from", TORCH_FROM.parse) or "",
        abi3=bool(abi3),
        abi3_from=abi3 if isinstance(abi3, str) else "",
        py3_none=py3_none,
        label=given.read("label", read_label) or "",
        sdist=given.value("sdist", boolean) or False,
        targets=tuple(filter(None, (read_target(item, learned) for item in given.listed("targets")))),
        exclusions=tuple(map(read_rule, given.listed("exclude"))),
        pull_request=given.read("pull_request", read_pull_request),
        nightly=given.value("nightly", values.schedule) or "",
        runners=given.read("runners", jobs.read_runners) or {},
        env=given.read("env", jobs.read_env) or {},
        secrets=given.words("secrets", jobs.secret),
        hooks=given.read("hooks", jobs.read_hooks) or {},
        caches=given.read("caches", jobs.read_caches) or {},
        actions=given.read("actions", jobs.read_actions) or {},
        build=given.read("build", read_section) or OptionSection(),
        repair=given.read("repair", read_section) or OptionSection(),
        check=given.read("check", read_section) or OptionSection(),
        preflight=given.read("preflight", read_section) or OptionSection(),
        test=given.read("test", read_section) or OptionSection(),
        publish=given.read("publish", read_section) or OptionSection(),
        workflows=given.read("workflows", read_section) or OptionSection(),
        release=given.read("release", _release) or Release(),
        runtimes=given.read("runtimes", _runtimes) or {},
        pins=pins.load(pins.path_for(path)),
    )
    mistakes.raise_if_any()
    return config


def runtime_additions(path: Path) -> Mapping[str, object]:
    """Read only `runtimes` from a config, which may have mistakes elsewhere."""
    root, mistakes = yaml_file.read(path), Mistakes(path)
    section = Field("", root, Mistakes(path)).named().get("runtimes") if root else None
    additions = _runtimes(Field(section.name, section.node, mistakes)) if section else {}
    mistakes.raise_if_any()
    return additions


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
    listed = given["version_file"].required_items() if "version_file" in given else ()
    version_files = tuple(dict.fromkeys(filter(None, (item.value(path_in_repository) for item in listed))))
    return Release(
        version_file=next(iter(version_files), ""),
        version_files=version_files,
        base=given.value("base", git_name) or "",
        remote=given.value("remote", git_name) or "",
        edits=tuple(filter(None, map(_edit, given.listed("edits")))),
    )


def _edit(item: Field) -> Edit | None:
    given = item.mapping(EDIT_KEYS)
    if missing := [f"`{key}`" for key in EDIT_KEYS if key not in given]:
        fix = "give each edit `files`, `find`, `replace` and `expect`, which is the number of matches"
        item.refuse(f"this edit has no {' and no '.join(missing)}", fix, "config-missing-key")
        return None
    files = tuple(filter(None, (glob.value(path_in_repository) for glob in given["files"].required_items())))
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
