"""Parse the config's targets, and the rules that select among their builds."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

from manywheel.catalog import lanes
from manywheel.catalog.torch_releases import TorchReleases, released, series
from manywheel.config import jobs, values
from manywheel.config.model import Key, Rule, Target
from manywheel.config.sections import read_section
from manywheel.options import kinds
from manywheel.options.kinds import (
    BadValue,
    cuda_arch,
    positive,
    rocm_arch,
)
from manywheel.options.yaml_fields import Entries, Field, is_null

TORCH_FROM = kinds.Choice("index", "image")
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
        torches=given.read("torch", partial(read_torches, learned=learned)) or (),
        runner=given.read("runner", jobs.read_runner) or (),
        test_runner=given.read("test_runner", jobs.read_runner) or (),
        test_image=given.value("test_image", values.image) or "",
        preflight_image=given.value("preflight_image", values.image) or "",
        timeout=given.value("timeout", positive),
        label=given.read("label", read_label) or "",
        torch_from=given.value("torch_from", TORCH_FROM.parse) or "",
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
        "torch": kinds.torch_version,
        "python": values.python,
        "accelerator": _accelerator_or_variant,
        "version": _any_version,
        "arch": values.architecture,
    }
    return Rule(item.line, {key: field.words(converters[key]) for key, field in given.items()})


def read_torches(field: Field, learned: TorchReleases) -> tuple[str, ...]:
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
            versions += item.words(kinds.torch_version)
        else:
            item.refuse("must be a torch version, and not a list or a mapping")
    for twice in {version for version in versions if versions.count(version) > 1}:
        field.refuse(f"{twice} is listed twice")
    named = set(map(series, versions))  # 2.16.0 stands for its series
    return tuple(dict.fromkeys([*versions, *(key for key in recent if key not in named)]))


def read_label(field: Field) -> str:
    """Read the template of a local version label."""
    if not field.is_scalar:  # YAML reads `label: {variant}` as a mapping
        field.refuse("expected text", 'put a template that starts with a brace in quotes: "{variant}"')
        return ""
    return field.value(values.label) or ""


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
