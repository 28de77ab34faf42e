"""Reading the entries of `targets`, `exclude` and `pull_request`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from manywheel.catalog import lanes
from manywheel.config import jobs, sections, spelling
from manywheel.config.model import Rule, Target
from manywheel.config.yaml_fields import BadValue, Entries, Field, is_null

_GPU_LISTS = {"cuda_arch": spelling.cuda_arch, "rocm_arch": spelling.rocm_arch}
TARGET_SECTIONS = ("build", "repair", "check", "preflight")
_OF_EVERY_TARGET = ("accelerator", "version", "arch", "python", "torch", "image", "runner", "preflight")
_OF_BUILDS = ("plat", "timeout", "env", "build", "repair", "check")
_OF_DEVICES = ("test_runner", "test_image")
TARGET_KEYS = (*_OF_EVERY_TARGET, *_GPU_LISTS, "ptx", *_OF_BUILDS, *_OF_DEVICES)
RULE_KEYS = ("python", "accelerator", "version", "arch", "torch")


def read_target(item: Field) -> Target | None:
    # `- cpu` and `- cu130` need no keys.
    given = Entries(accelerator=item) if item.is_scalar else item.mapping(TARGET_KEYS)
    gpu_lists = {key: given.words(key, convert) for key, convert in _GPU_LISTS.items()}
    target = Target(
        item.line,
        accelerator="",
        architectures=given.words("arch", spelling.architecture),
        ptx=given.value("ptx", spelling.ptx) or "",
        image=given.value("image", spelling.image) or "",
        plat=given.value("plat", spelling.plat) or "",
        pythons=given.words("python", spelling.python),
        torches=given.words("torch", spelling.torch),
        runner=given.read("runner", jobs.read_runner) or (),
        test_runner=given.read("test_runner", jobs.read_runner) or (),
        test_image=given.value("test_image", spelling.image) or "",
        timeout=given.value("timeout", spelling.positive),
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
                f"the accelerator already says {implied}", f"write `accelerator: {entry.name}`"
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
    """Rules, or the words `all` and `none`."""
    word = section.node.value.strip().lower() if section.is_scalar else ""
    if word in ("all", "true"):
        return (Rule(section.line, {}),)
    if word in ("none", "false"):
        return ()
    return tuple(map(read_rule, section.required_items()))


def read_rule(item: Field) -> Rule:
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
