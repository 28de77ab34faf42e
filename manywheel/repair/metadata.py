"""The file name, the folder names, METADATA and WHEEL, changed together."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from manywheel.deps.layout import split_scheme
from manywheel.findings import Finding, error
from manywheel.options.repair import RepairOptions
from manywheel.repair.patterns import Patterns
from manywheel.repair.plan import PlannedFile
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import Identity, requirements


def new_version(old: Identity, options: RepairOptions) -> str:
    if options.local_version is None:
        return old.name.version
    label = options.local_version.lstrip("+")
    return str(Version(Version(old.name.version).public + (label and f"+{label}")))


def names_for_version(name: WheelName, version: str) -> tuple[WheelName, str]:
    """The file name and the .dist-info folder. Whoever names them anew must normalise the project's name."""
    distribution = canonicalize_name(name.distribution).replace("-", "_")
    return replace(name, distribution=distribution, version=version), f"{distribution}-{version}.dist-info"


def new_identity(
    old: Identity,
    platforms: tuple[str, ...],
    needed: Iterable[str],
    options: RepairOptions,
    findings: list[Finding],
) -> Identity:
    """`needed` are the requirements that linking calls for; `--drop-require` removes those too."""
    name = replace(old.name, platforms=platforms)
    dist_info, metadata, wheel = old.dist_info, old.metadata, old.wheel
    if options.local_version is not None:
        version = new_version(old, options)
        name, dist_info = names_for_version(name, version)
        if _version(metadata.first("Version").partition("+")[0]) == Version(Version(version).public):
            metadata = metadata.with_values("Version", [version])
    if _version(metadata.first("Version")) != Version(name.version):
        cause = f"the file name says version {name.version}, but METADATA says {metadata.first('Version')}"
        fix = "give the file its original name back; --local-version sets a label everywhere"
        findings.append(error("version-mismatch", cause, fix=fix))
    if options.build_tag is not None:
        name = replace(name, build=options.build_tag)
    wheel = wheel.with_values("Build", filter(None, [name.build]))
    if set(wheel.values("Tag")) != set(name.tags):
        wheel = wheel.with_values("Tag", name.tags)
    if platforms != ("any",):
        wheel = wheel.with_values("Root-Is-Purelib", ["false"])
    metadata = _without_requirements(with_requirements(metadata, needed), options.drop_require, findings)
    return Identity(name, dist_info, with_requirements(metadata, options.require), wheel)


def declared_requirements(metadata: Headers, options: RepairOptions) -> list[Requirement]:
    """What the wheel will require on the word of its author and of the caller."""
    return requirements(
        with_requirements(_without_requirements(metadata, options.drop_require, []), options.require)
    )


def with_requirements(metadata: Headers, specifiers: Iterable[str]) -> Headers:
    present = requirements(metadata)
    added = [str(new) for new in dict.fromkeys(map(Requirement, specifiers)) if new not in present]
    return metadata.with_values("Requires-Dist", [*metadata.values("Requires-Dist"), *added])


def _without_requirements(metadata: Headers, names: Iterable[str], findings: list[Finding]) -> Headers:
    dropped = Patterns(
        "--drop-require", (name if glob.has_magic(name) else canonicalize_name(name) for name in names)
    )
    projects = [
        (text, canonicalize_name(re.split(r"[^\w.-]", text)[0])) for text in metadata.values("Requires-Dist")
    ]
    kept = [text for text, project in projects if not dropped.matches(project)]
    findings += dropped.unmatched((project for _, project in projects), "requirement")
    return metadata.with_values("Requires-Dist", kept)


def under_identity(files: dict[str, PlannedFile], old: Identity, new: Identity) -> dict[str, PlannedFile]:
    """The files under their final names, with .dist-info last as the wheel format recommends."""
    files = dict(files)
    for file, before, after in (("METADATA", old.metadata, new.metadata), ("WHEEL", old.wheel, new.wheel)):
        if after != before:
            files[f"{old.dist_info}/{file}"] = PlannedFile(bytes(after))
    renamed = {final_name(name, old, new): file for name, file in files.items()}
    return dict(sorted(renamed.items(), key=lambda item: item[0].startswith(f"{new.dist_info}/")))


def final_name(member: str, old: Identity, new: Identity) -> str:
    top, _, rest = member.partition("/")
    if top == old.dist_info:
        return f"{new.dist_info}/{rest}"
    return f"{data_folder(new)}/{rest}" if split_scheme(member)[0] else member


def data_folder(identity: Identity) -> str:
    return identity.dist_info.removesuffix(".dist-info") + ".data"


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
