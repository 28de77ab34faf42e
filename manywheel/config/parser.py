"""Parse a config file: its top-level keys, its targets and rules, and each command's section of options.

The keys of a command's section come from the tables in manywheel.options.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from manywheel.catalog import lanes, runtimes
from manywheel.catalog.torch_releases import TorchReleases, released, series
from manywheel.config import catalog_file, jobs, pins, values, yaml_file
from manywheel.config.model import Config, Edit, Key, OptionSection, Release, Rule, Target
from manywheel.config.source import read_source
from manywheel.errors import InputError
from manywheel.options import kinds, release
from manywheel.options.build import BuildSettings
from manywheel.options.check import CheckOptions
from manywheel.options.kinds import (
    BadValue,
    boolean,
    cuda_arch,
    git_name,
    integer,
    path_in_repository,
    positive,
    rocm_arch,
)
from manywheel.options.preflight import PreflightOptions
from manywheel.options.repair import RepairOptions
from manywheel.options.table import Option, OptionTable
from manywheel.options.workflows import WorkflowBuildOptions, WorkflowOptions, WorkflowPreflightOptions
from manywheel.options.yaml_fields import Entries, Field, Mistakes, is_null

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

_TORCH_FROM = kinds.Choice("index", "image")
_GPU_LISTS = {"cuda_arch": cuda_arch, "rocm_arch": rocm_arch}
TARGET_SECTIONS = ("build", "repair", "check", "preflight", "test")
_OF_EVERY_TARGET = (
    "accelerator",
    "version",
    "arch",
    "python",
    "torch",
    "image",
    "runner",
    "preflight",
    "test",
)
_OF_BUILDS = ("plat", "preflight_image", "label", "torch_from", "timeout", "env", "build", "repair", "check")
_OF_DEVICES = ("test_runner", "test_image")
TARGET_KEYS = {
    "accelerator": Key("`cpu`, `cuda`, `rocm`, `xpu` or `tpu`; or a variant, such as `cu130`", "required"),
    "version": Key(
        "the toolkit versions, as MAJOR.MINOR; a CUDA major, such as `13`, gives one wheel for all of it",
        "required for `cuda` and `rocm`",
    ),
    "toolkit": Key(
        "a newer CUDA toolkit to compile with than torch's own, such as `12.8`; one for each major version",
        "the one in `version`; for a major alone, the oldest that torch was built with",
    ),
    "arch": Key("the CPU architectures", "`x86_64`"),
    "python": Key("the Python versions", "the top-level list"),
    "torch": Key("the torch versions", "the top-level list"),
    "cuda_arch": Key("the NVIDIA GPUs to build for, such as `[8.0, 9.0a, 12.0+PTX]`", "the catalog's list"),
    "rocm_arch": Key("the AMD GPUs to build for, such as `[gfx90a, gfx942]`", "the catalog's list"),
    "ptx": Key("`auto`, `keep` or `strip`, as for `repair --ptx`", "`auto`"),
    "image": Key(
        "the container image to build in, with `{arch}` and `{version}` filled in; "
        "`none` builds on the runner itself, except for s390x",
        "the catalog's image",
    ),
    "plat": Key(
        "a manylinux policy, `linux` or `auto`, as for `repair --plat`; each build adds its CPU architecture",
        "`manylinux_2_28`, or `auto` if `image` is set",
    ),
    "preflight_image": Key(
        "the container image to install and test the wheels in; `none` tests on the runner itself",
        "`image` if that is set, else the one with the oldest glibc that the wheel's tag admits",
    ),
    "label": Key("the wheels' local version label", "the top-level one"),
    "torch_from": Key("where torch comes from", "the top-level setting"),
    "runner": Key("the machine that builds, for a target with one CPU architecture", "from `runners`"),
    "test_runner": Key("the machine that tests the wheels on a GPU or other device", "from `runners`"),
    "test_image": Key(
        "the container image for that test on the device", "`image` if that is set, else the catalog's"
    ),
    "timeout": Key("the time limit of a build, in minutes; over 360 needs a self-hosted runner", "`360`"),
    "env": Key("environment variables; each replaces the top-level one of the same name"),
    "gpu_env": Key(
        "variables in which `{gpus}` stands for the lane's GPUs; `{gpus:80;90}` spells them like that example"
    ),
    **{name: Key(f"options for `{name}`; each key replaces the top-level one") for name in TARGET_SECTIONS},
}
RULE_KEYS = ("python", "accelerator", "version", "arch", "torch")

_TABLES: tuple[type[OptionTable], ...] = (
    BuildSettings,
    RepairOptions,
    CheckOptions,
    PreflightOptions,
    WorkflowBuildOptions,
    WorkflowPreflightOptions,
    release.IndexOptions,
    release.PublishCheckOptions,
    release.PruneOptions,
    release.WorkflowPublishOptions,
    WorkflowOptions,
)


def _options_by_key() -> dict[str, dict[str, Option]]:
    sections: dict[str, dict[str, Option]] = {}
    for table in _TABLES:
        for option in table.declared().values():
            if option.key:
                section, key = option.key.split(".")
                sections.setdefault(section, {})[key] = option
    return sections


SECTIONS: Mapping[str, Mapping[str, Option]] = _options_by_key()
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
        torches=given.read("torch", partial(_torches, learned=learned)) or (),
        torch_stable_abi=given.value("torch_stable_abi", boolean) or False,
        learned=learned,
        torch_from=given.value("torch_from", _TORCH_FROM.parse) or "",
        abi3=bool(abi3),
        abi3_from=abi3 if isinstance(abi3, str) else "",
        py3_none=py3_none,
        label=given.read("label", _label) or "",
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


def read_target(item: Field, learned: TorchReleases) -> Target | None:
    """Read one target. Return None if its accelerator is missing or unknown, after recording that mistake."""
    # A target may be only an accelerator's name, as in `- cpu` or `- cu130`.
    given = Entries(accelerator=item) if item.is_scalar else item.mapping(TARGET_KEYS)
    gpu_lists = {key: given.words(key, convert) for key, convert in _GPU_LISTS.items()}
    target = Target(
        item.line,
        accelerator="",
        architectures=given.words("arch", values.architecture),
        ptx=given.value("ptx", kinds.PTX_MODE.parse) or "",
        image=given.value("image", values.image) or "",
        plat=given.value("plat", values.plat) or "",
        pythons=given.words("python", values.python),
        torches=given.read("torch", partial(_torches, learned=learned)) or (),
        runner=given.read("runner", jobs.read_runner) or (),
        test_runner=given.read("test_runner", jobs.read_runner) or (),
        test_image=given.value("test_image", values.image) or "",
        preflight_image=given.value("preflight_image", values.image) or "",
        timeout=given.value("timeout", positive),
        label=given.read("label", _label) or "",
        torch_from=given.value("torch_from", _TORCH_FROM.parse) or "",
        env=given.read("env", jobs.read_env) or {},
        sections={name: read_section(given[name]) for name in TARGET_SECTIONS if name in given},
    )
    if "accelerator" not in given:
        fix = f"add one of: {', '.join(lanes.load().accelerators)}"
        item.refuse("this target has no `accelerator`", fix, "config-missing-key")
        return None
    named = given["accelerator"].value(values.accelerator)
    if not named:
        return None
    entry = lanes.load().accelerators[named[0]]
    for key in sorted(given.keys() - _keys_of(entry)):
        given[key].refuse(f"does not apply to {entry.name}", "remove it from this target")
    versions = _versions(item, given, entry, named[1], learned)
    gpu_env = given.read("gpu_env", partial(jobs.read_gpu_env, accelerator=entry)) or {}
    gpus = gpu_lists.get(entry.gpu_key, ())
    if entry.compatible_minors and "toolkit" in given:
        target = replace(target, toolkits=_toolkits(given["toolkit"], entry, versions))
    return replace(target, accelerator=entry.name, versions=versions, gpus=gpus, gpu_env=gpu_env)


def read_pull_request(section: Field) -> tuple[Rule, ...]:
    """Read `pull_request`: a list of rules, or the word `all` or `none`."""
    word = section.node.value.strip().lower() if section.is_scalar else ""
    if word in ("all", "true"):
        return (Rule(section.line, {}),)
    if word in ("none", "false"):
        return ()
    return tuple(map(read_rule, section.required_items()))


def read_rule(item: Field) -> Rule:
    """Read one rule, which selects builds by their Python, accelerator, version, architecture or torch."""
    given = item.mapping(RULE_KEYS)
    if is_null(item.node) or not item.node.value:
        item.refuse("an empty rule would match every build", f"give any of: {', '.join(RULE_KEYS)}")
    converters = {
        "torch": values.torch,
        "python": values.python,
        "accelerator": _accelerator_or_variant,
        "version": _any_version,
        "arch": values.architecture,
    }
    return Rule(item.line, {key: field.words(converters[key]) for key, field in given.items()})


def read_section(section: Field) -> OptionSection:
    """Parse the keys that a section gives. The command's defaults apply to the others."""
    options = SECTIONS[section.name]
    fields = section.mapping(options, _set_elsewhere(section.name))
    parsed = {key: options[key].kind.from_yaml(field) for key, field in fields.items()}
    return OptionSection(parsed, {key: field.place for key, field in fields.items()})


def _set_elsewhere(section: str) -> dict[str, str]:
    """Return the advice for each option that a user may try in this section, but that is set elsewhere."""
    fixes = {}
    for table in (table for table in _TABLES if section == table.SECTION):
        for name, option in table.declared().items():
            if option.key:
                fixes[name] = "write it as `{}: {{{}: ...}}`".format(*option.key.split("."))
            elif option.flag:
                fixes[name] = f"the config cannot set this; pass {option.flag} to the command"
    return fixes


def _check_format(field: Field, path: Path) -> None:
    number = field.value(integer)
    if number is not None and number > FORMAT:
        # Report only this, because the keys of a newer format would all look like mistakes.
        cause = f"this file has format {number}, and this manywheel reads format {FORMAT}"
        raise InputError.of("config-format", cause, file=f"{path}:{field.line}", fix="upgrade manywheel")
    if number is not None and number < 1:
        field.refuse(f"there is no format {number}", f"write `format: {FORMAT}`")


def _torches(field: Field, learned: TorchReleases) -> tuple[str, ...]:
    """Read a list of torch versions, in which `newest 3` stands for those releases as of the last update."""
    versions: list[str] = []
    recent: list[str] = []
    for item in field.required_items():
        newest = item.is_scalar and re.fullmatch(
            r"(?:newest|latest)[ -]?(\d{0,2})", item.node.value.strip().lower()
        )
        if newest and (number := int(newest[1] or 1)):
            recent += released(learned or lanes.load().torch_releases)[-number:]
        elif item.is_scalar:
            versions += item.words(values.torch)
        else:
            item.refuse("must be a torch version, and not a list or a mapping")
    for twice in {version for version in versions if versions.count(version) > 1}:
        field.refuse(f"{twice} is listed twice")
    named = set(map(series, versions))  # 2.16.0 stands for its series
    return tuple(dict.fromkeys([*versions, *(key for key in recent if key not in named)]))


def _label(field: Field) -> str:
    if not field.is_scalar:  # YAML reads `label: {variant}` as a mapping
        field.refuse("expected text", 'put a template that starts with a brace in quotes: "{variant}"')
        return ""
    return field.value(values.label) or ""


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


def _keys_of(entry: lanes.Accelerator) -> set[str]:
    """Return the keys that a target for this accelerator may have."""
    keys = {*_OF_EVERY_TARGET, entry.gpu_key}
    if entry.gpu_variable:
        keys.add("gpu_env")
    if entry.has_ptx:
        keys.add("ptx")
    if entry.compatible_minors:
        keys.add("toolkit")
    if not entry.tests:
        keys.update(_OF_BUILDS, _OF_DEVICES if entry.has_device else ())
    return keys


def _versions(
    item: Field, given: dict[str, Field], entry: lanes.Accelerator, implied: str, learned: TorchReleases
) -> tuple[str, ...]:
    known = ", ".join(entry.toolkits)
    versions: tuple[str, ...] = (implied,) if implied else ()
    if "version" in given:
        versions = given["version"].words(partial(values.version, entry=entry))
        if implied and versions != (implied,):
            given["version"].refuse(
                f"the accelerator's name already gives the version {implied}",
                f"write `accelerator: {entry.name}`",
            )
    elif entry.versioned and not implied:
        item.refuse(
            f"this {entry.name} target has no `version`", f"add one of: {known}", "config-missing-key"
        )
    with_torch = {label for release in learned.values() for label in release.variants}
    for version in (version for version in versions if entry.label(version) not in with_torch):
        if version not in (*entry.toolkits, *entry.majors) and not given.keys() & {"image", "toolkit"}:
            fix = f"use one of {known}, or give this target an `image` that has version {version}"
            fix += "; for a new one that torch is built for, run `manywheel catalog update`"
            given.get("version", item).refuse(f"the catalog has no {entry.name} {version}", fix)
    return versions


def _toolkits(field: Field, entry: lanes.Accelerator, versions: tuple[str, ...]) -> tuple[str, ...]:
    toolkits = field.words(partial(values.version, entry=entry))
    unclaimed = {version.partition(".")[0] for version in versions}
    for toolkit in toolkits:
        major, _, minor = toolkit.partition(".")
        if not minor:
            known = entry.toolkits_of(major) or [*entry.toolkits]
            field.refuse(f"`{toolkit}` is not one toolkit", f"write MAJOR.MINOR, such as {known[-1]}")
        elif versions and major not in unclaimed:
            fix = "give at most one toolkit for each major version in `version`"
            field.refuse(f"no build of this target would be compiled with {toolkit}", fix)
        unclaimed.discard(major)
    return toolkits


def _accelerator_or_variant(text: str) -> str:
    name, version = values.accelerator(text)
    return lanes.load().accelerators[name].label(version) if version else name


def _any_version(text: str) -> str:
    for entry in lanes.load().accelerators.values():
        try:
            return values.version(text, entry)
        except BadValue:
            continue
    raise BadValue(f"`{text}` is not a version", "write MAJOR.MINOR, such as 13.0")
