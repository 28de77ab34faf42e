"""Read the entries of `targets`, `exclude` and `pull_request`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from manywheel.catalog import lanes
from manywheel.config import jobs, sections, spelling
from manywheel.config.model import Key, Rule, Target
from manywheel.options import kinds, values
from manywheel.options.values import BadValue
from manywheel.options.yaml_fields import Entries, Field, is_null

_GPU_LISTS = {"cuda_arch": values.cuda_arch, "rocm_arch": values.rocm_arch}
TARGET_SECTIONS = ("build", "repair", "check", "preflight")
_OF_EVERY_TARGET = ("accelerator", "version", "arch", "python", "torch", "image", "runner", "preflight")
_OF_BUILDS = ("plat", "timeout", "env", "build", "repair", "check")
_OF_DEVICES = ("test_runner", "test_image")
TARGET_KEYS = {
    "accelerator": Key("`cpu`, `cuda`, `rocm`, `xpu` or `tpu`; or a variant, such as `cu130`", "required"),
    "version": Key("the toolkit versions, as MAJOR.MINOR", "required for `cuda` and `rocm`"),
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
        "a manylinux policy, `linux` or `auto`, as for `repair --plat`; each lane adds its CPU architecture",
        "`manylinux_2_28`, or `auto` if `image` is set",
    ),
    "runner": Key("the machine that builds, for a target with one CPU architecture", "from `runners`"),
    "test_runner": Key("the machine that has the device, for the device test", "from `runners`"),
    "test_image": Key(
        "the container image for the device test", "`image` if that is set, else the catalog's"
    ),
    "timeout": Key("the time limit of a build, in minutes; over 360 needs a self-hosted runner", "`360`"),
    "env": Key("environment variables; each replaces the top-level one of the same name"),
    **{name: Key(f"options for `{name}`; each key replaces the top-level one") for name in TARGET_SECTIONS},
}
RULE_KEYS = ("python", "accelerator", "version", "arch", "torch")


def read_target(item: Field) -> Target | None:
    """Read one target. Return None if its accelerator is missing or unknown, after recording that mistake."""
    # A target may be only an accelerator's name, as in `- cpu` or `- cu130`.
    given = Entries(accelerator=item) if item.is_scalar else item.mapping(TARGET_KEYS)
    gpu_lists = {key: given.words(key, convert) for key, convert in _GPU_LISTS.items()}
    target = Target(
        item.line,
        accelerator="",
        architectures=given.words("arch", spelling.architecture),
        ptx=given.value("ptx", kinds.PTX_MODE.parse) or "",
        image=given.value("image", spelling.image) or "",
        plat=given.value("plat", spelling.plat) or "",
        pythons=given.words("python", spelling.python),
        torches=given.words("torch", spelling.torch),
        runner=given.read("runner", jobs.read_runner) or (),
        test_runner=given.read("test_runner", jobs.read_runner) or (),
        test_image=given.value("test_image", spelling.image) or "",
        timeout=given.value("timeout", values.positive),
        env=given.read("env", jobs.read_env) or {},
        sections={name: sections.read(given[name]) for name in TARGET_SECTIONS if name in given},
    )
    if "accelerator" not in given:
        fix = f"add one of: {', '.join(lanes.load().accelerators)}"
        item.refuse("this target has no `accelerator`", fix, "config-missing-key")
        return None
    named = given["accelerator"].value(spelling.accelerator)
    if not named:
        return None
    entry = lanes.load().accelerators[named[0]]
    for key in sorted(given.keys() - _keys_of(entry)):
        given[key].refuse(f"does not apply to {entry.name}", "remove it from this target")
    versions = _versions(item, given, entry, named[1])
    return replace(target, accelerator=entry.name, versions=versions, gpus=gpu_lists.get(entry.gpu_key, ()))


def _keys_of(entry: lanes.Accelerator) -> set[str]:
    """Return the keys that a target for this accelerator may have."""
    keys = {*_OF_EVERY_TARGET, entry.gpu_key}
    if entry.has_ptx:
        keys.add("ptx")
    if not entry.tests:
        keys.update(_OF_BUILDS, _OF_DEVICES if entry.has_device else ())
    return keys


def _versions(
    item: Field, given: dict[str, Field], entry: lanes.Accelerator, implied: str
) -> tuple[str, ...]:
    known = ", ".join(entry.toolkits)
    versions: tuple[str, ...] = (implied,) if implied else ()
    if "version" in given:
        versions = given["version"].words(partial(spelling.version, entry=entry))
        if implied and versions != (implied,):
            given["version"].refuse(
                f"the accelerator's name already gives the version {implied}",
                f"write `accelerator: {entry.name}`",
            )
    elif entry.versioned and not implied:
        item.refuse(
            f"this {entry.name} target has no `version`", f"add one of: {known}", "config-missing-key"
        )
    for version in versions:
        if version not in entry.toolkits and "image" not in given:
            fix = f"use one of {known}, or give this target an `image` that holds it"
            given.get("version", item).refuse(f"the catalog has no {entry.name} {version}", fix)
    return versions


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
        "torch": spelling.torch,
        "python": spelling.python,
        "accelerator": _accelerator_or_variant,
        "version": _any_version,
        "arch": spelling.architecture,
    }
    return Rule(item.line, {key: field.words(converters[key]) for key, field in given.items()})


def _accelerator_or_variant(text: str) -> str:
    name, version = spelling.accelerator(text)
    return lanes.load().accelerators[name].label(version) if version else name


def _any_version(text: str) -> str:
    for entry in lanes.load().accelerators.values():
        try:
            return spelling.version(text, entry)
        except BadValue:
            continue
    raise BadValue(f"`{text}` is not a version", "write MAJOR.MINOR, such as 13.0")
