"""Give the repaired wheel its file name, .dist-info folder, METADATA and WHEEL, so that all of them agree."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from manywheel.deps.layout import split_scheme
from manywheel.deps.names import Globs
from manywheel.findings import Finding, error
from manywheel.options.repair import RepairOptions
from manywheel.repair.plan import Files, PlannedFile
from manywheel.wheel.filename import WheelName, name_in_files
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import Identity, requirements


def new_identity(
    old: Identity, platforms: tuple[str, ...], for_linking: Iterable[str], options: RepairOptions
) -> tuple[Identity, list[Finding]]:
    """Return the repaired wheel's name and metadata, and any findings about them.

    `for_linking` are the requirements that linked libraries call for. `--drop-require` removes those too.
    """
    name = replace(old.name, platforms=platforms)
    dist_info, metadata, wheel = old.dist_info, old.metadata, old.wheel
    findings = []
    if options.local_version is not None:
        version = new_version(old, options)
        name, dist_info = names_for_version(name, version)
        if _version(metadata.first("Version").partition("+")[0]) == Version(Version(version).public):
            metadata = metadata.with_values("Version", [version])
    if _version(metadata.first("Version")) != Version(name.version):
        cause = f"the file name says version {name.version}, but METADATA says {metadata.first('Version')}"
        fix = "give the file its original name back; to change its label, pass --local-version"
        findings.append(error("version-mismatch", cause, fix=fix))
    if options.build_tag is not None:
        name = replace(name, build=options.build_tag)
    wheel = wheel.with_values("Build", filter(None, [name.build]))
    if set(wheel.values("Tag")) != set(name.tags):
        wheel = wheel.with_values("Tag", name.tags)
    if platforms != ("any",):
        wheel = wheel.with_values("Root-Is-Purelib", ["false"])
    metadata = with_requirements(metadata, for_linking)
    if options.drop_require:
        projects = map(_project_of, metadata.values("Requires-Dist"))
        findings += _dropped(options).unmatched(projects, "requirement")
    return Identity(name, dist_info, with_requested_requirements(metadata, options), wheel), findings


def new_version(old: Identity, options: RepairOptions) -> str:
    """Return the repaired wheel's version, which has the label of `--local-version` if that is given."""
    if options.local_version is None:
        return old.name.version
    label = options.local_version.lstrip("+")
    return str(Version(Version(old.name.version).public + (label and f"+{label}")))


def names_for_version(name: WheelName, version: str) -> tuple[WheelName, str]:
    """Return the file name and the .dist-info folder for another version, with a normalised name."""
    distribution = name_in_files(name.distribution)
    return replace(name, distribution=distribution, version=version), f"{distribution}-{version}.dist-info"


def with_requested_requirements(metadata: Headers, options: RepairOptions) -> Headers:
    """Apply `--drop-require`, and then `--require`, to METADATA."""
    if options.drop_require:
        dropped = _dropped(options)
        kept = [text for text in metadata.values("Requires-Dist") if not dropped.matches(_project_of(text))]
        metadata = metadata.with_values("Requires-Dist", kept)
    return with_requirements(metadata, options.require)


def with_requirements(metadata: Headers, specifiers: Iterable[str]) -> Headers:
    """Add the requirements that METADATA does not have yet."""
    if not (wanted := dict.fromkeys(map(Requirement, specifiers))):
        return metadata
    present = set(requirements(metadata))
    added = [str(requirement) for requirement in wanted if requirement not in present]
    return metadata.with_values("Requires-Dist", [*metadata.values("Requires-Dist"), *added])


def added_requirements(old: Identity, new: Identity) -> tuple[str, ...]:
    """List the requirements that the repaired wheel has and the input did not."""
    if new.metadata is old.metadata:
        return ()
    before = set(requirements(old.metadata))
    return tuple(str(requirement) for requirement in requirements(new.metadata) if requirement not in before)


def under_identity(files: Files, old: Identity, new: Identity) -> dict[str, PlannedFile]:
    """Return the files under their final names, with .dist-info last as the wheel format recommends."""
    files = dict(files)
    for file, before, after in (("METADATA", old.metadata, new.metadata), ("WHEEL", old.wheel, new.wheel)):
        if after != before:
            files[f"{old.dist_info}/{file}"] = PlannedFile(bytes(after))
    if new.dist_info != old.dist_info or any(split_scheme(name)[0] for name in files if ".data/" in name):
        files = {final_name(name, old, new): file for name, file in files.items()}
    last = f"{new.dist_info}/"
    for name in [name for name in files if name.startswith(last)]:
        files[name] = files.pop(name)
    return files


def final_name(member: str, old: Identity, new: Identity) -> str:
    """Return a member's name in the repaired wheel. A new version renames .dist-info and .data."""
    top, _, rest = member.partition("/")
    if top == old.dist_info:
        return f"{new.dist_info}/{rest}"
    return f"{data_folder(new)}/{rest}" if split_scheme(member)[0] else member


def data_folder(identity: Identity) -> str:
    """Return the name of the wheel's NAME-VERSION.data folder."""
    return identity.dist_info.removesuffix(".dist-info") + ".data"


def _dropped(options: RepairOptions) -> Globs:
    names = (name if glob.has_magic(name) else canonicalize_name(name) for name in options.drop_require)
    return Globs("--drop-require", tuple(names))


def _project_of(requirement: str) -> str:
    """Return the project name at the start of a Requires-Dist line.

    The line is not parsed, so that --drop-require can remove an invalid one.
    """
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:
        return None
