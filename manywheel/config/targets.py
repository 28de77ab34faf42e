"""Reading the entries of `targets` and `exclude`."""

from __future__ import annotations

from functools import partial

from manywheel.catalog import lanes
from manywheel.config import spelling
from manywheel.config.document import is_null
from manywheel.config.fields import BadValue, Field
from manywheel.config.model import Exclusion, Target

_GPU_LISTS = {"cuda_arch": spelling.cuda_arch, "rocm_arch": spelling.rocm_arch}
TARGET_KEYS = ("accelerator", "version", "arch", *_GPU_LISTS, "ptx", "image", "plat")
EXCLUDE_KEYS = ("python", "accelerator", "version", "arch")


def read_target(item: Field) -> Target | None:
    # `- cpu` and `- cu130` need no keys.
    given = {"accelerator": item} if item.is_scalar else item.mapping(TARGET_KEYS)
    architectures = given["arch"].words(spelling.architecture) if "arch" in given else ()
    ptx, image, plat = (
        (given[key].value(convert) or "") if key in given else ""
        for key, convert in (("ptx", spelling.ptx), ("image", spelling.image), ("plat", spelling.plat))
    )
    gpu_lists = {key: given[key].words(convert) for key, convert in _GPU_LISTS.items() if key in given}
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
    gpus = gpu_lists.get(entry.gpu_key, ())
    return Target(item.line, entry.name, versions, architectures, gpus, ptx, image, plat)


def _keys_of(entry: lanes.Accelerator) -> set[str]:
    keys = {"accelerator", "version", "arch", "image", entry.gpu_key}
    if entry.has_ptx:
        keys.add("ptx")
    if not entry.tests:
        keys.add("plat")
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


def read_exclusion(item: Field) -> Exclusion:
    given = item.mapping(EXCLUDE_KEYS)
    if is_null(item.node) or not item.node.value:
        item.refuse("an empty rule would drop every build", f"give any of: {', '.join(EXCLUDE_KEYS)}")
    converters = {
        "python": spelling.python,
        "accelerator": _accelerator_or_variant,
        "version": _any_version,
        "arch": spelling.architecture,
    }
    return Exclusion(item.line, {key: field.words(converters[key]) for key, field in given.items()})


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
