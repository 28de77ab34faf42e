"""Check that a wheel's file name, METADATA and WHEEL are valid, and agree with each other."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.deps.policy import PlatformTag, linux_tags
from manywheel.findings import Finding, error, warning
from manywheel.versions import overlap
from manywheel.wheel.filename import WheelName
from manywheel.wheel.scan import Identity, parse_requirement, requirements

_BEFORE_LICENCE_FILES = ("", "1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3")


def versions_agree(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a version or build tag that differs between the file name and the metadata."""
    identity, name = wheel.identity, wheel.identity.name
    folder_version = identity.dist_info.removesuffix(".dist-info").rpartition("-")[2]
    stated = {"METADATA": identity.metadata.first("Version"), identity.dist_info: folder_version}
    for place, version in stated.items():
        if not _is_same_version(version, name.version):
            cause = f"the file name says {name.version}, but {place} says {version}"
            fix = "change a label with `manywheel repair --local-version LABEL`, not by renaming the file"
            yield error("metadata-mismatch", cause, fix=fix)
    if (build := identity.wheel.first("Build")) != name.build:
        cause = f"the file name has the build tag '{name.build}', but WHEEL has '{build}'"
        yield warning("metadata-mismatch", cause, fix="set it with `manywheel repair --build-tag`")


def tags_agree(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report tags in WHEEL, which `pip check` reads, that differ from those in the file name."""
    name = wheel.identity.name
    listed = {tag for line in wheel.identity.wheel.values("Tag") for tag in _expanded(line)}
    if listed != set(name.tags):
        written = ", ".join(sorted(listed)) or "nothing"
        cause = f"the file name says {', '.join(name.tags)}, but WHEEL says {written}"
        report = warning if any(_is_compatible(tag, name) for tag in listed) else error
        fix = "retag it with `manywheel repair` instead of renaming it"
        yield report("metadata-mismatch", cause, fix=fix)


def requirements_parse(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a Requires-Dist line that pip cannot parse."""
    for text in wheel.identity.metadata.values("Requires-Dist"):
        if parse_requirement(text) is None:
            fix = "correct it in the project, or replace it with repair's --drop-require and --require"
            yield error("bad-requirement", f"pip refuses `Requires-Dist: {text}`", fix=fix)


def some_python_can_install(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a Requires-Python that is invalid, or that rules out every Python which the tag admits."""
    identity = wheel.identity
    if not (text := identity.metadata.first("Requires-Python")):
        return
    if _specifiers(text) is None:
        cause = f"`Requires-Python: {text}` cannot be parsed, so it was not compared with the tag"
        yield warning("metadata-mismatch", cause, fix="correct requires-python, and build again")
    elif identity.name.python_versions and not any(installable_pythons(identity)):
        cause = f"no Python can install it: the tag says {python_tag(identity.name)}"
        fix = "correct requires-python, or build for another Python"
        yield error("metadata-mismatch", f"{cause}, but Requires-Python is {text}", fix=fix)


def licence_files_exist(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a License-File that is not in the wheel.

    Metadata older than 2.4 is skipped, because it does not say where in the wheel such a file must be.
    """
    identity = wheel.identity
    if identity.metadata.first("Metadata-Version") in _BEFORE_LICENCE_FILES:
        return
    for declared in identity.metadata.values("License-File"):
        name = f"{identity.dist_info}/licenses/{declared}"
        if name not in wheel.files:
            cause = "is a License-File in METADATA, but is not in the wheel, so PyPI refuses it"
            yield warning("metadata-mismatch", cause, file=name, fix="correct license-files, and build again")


class Siblings:
    """Compares the requirements of wheels of one release and variant.

    They must agree, because a lock file takes its metadata from any one of them.
    """

    def __init__(self) -> None:
        self._first: dict[tuple[str, Version, str], Identity] = {}

    def compare(self, identity: Identity) -> Iterator[Finding]:
        """Report how a wheel differs from the first one that had its project, version and build tag."""
        name = identity.name
        first = self._first.setdefault(
            (canonicalize_name(name.distribution), Version(name.version), name.build), identity
        )
        if first is identity:
            return
        ours, theirs = _dependency_lines(identity), _dependency_lines(first)
        differences = [f"only this one has {line}" for line in sorted(ours - theirs)]
        differences += [f"only that one has {line}" for line in sorted(theirs - ours)]
        if differences:
            fix = "give all of them the same lines, with markers such as platform_machine for what differs"
            yield error("wheels-disagree", "\n".join([f"differs from {first.name}:", *differences]), fix=fix)


def installable_pythons(identity: Identity) -> Iterator[str]:
    """Yield the Python versions, such as 3.12, that both the tag and Requires-Python admit."""
    required = _specifiers(identity.metadata.first("Requires-Python")) or SpecifierSet()
    return (v for v in identity.name.python_versions if overlap(required, SpecifierSet(f"=={v}.*")))


def python_tag(name: WheelName) -> str:
    """Return the Python and ABI parts of a wheel's tag, such as `cp312-abi3`."""
    return f"{'.'.join(name.pythons)}-{'.'.join(name.abis)}"


def _dependency_lines(identity: Identity) -> set[str]:
    """Return the dependency fields of METADATA, normalized so that only a difference in meaning counts."""
    metadata = identity.metadata
    lines = {f"Provides-Extra: {canonicalize_name(extra)}" for extra in metadata.values("Provides-Extra")}
    lines |= {f"Requires-Python: {_specifiers(text) or text}" for text in metadata.values("Requires-Python")}
    for requirement in requirements(metadata):
        rest = str(requirement).removeprefix(requirement.name)
        lines.add(f"Requires-Dist: {canonicalize_name(requirement.name)}{rest}")
    return lines


def _is_compatible(listed: str, name: WheelName) -> bool:
    """Tell whether a tag from WHEEL fits the Python and platform that the file name states."""
    if listed in name.tags:
        return True
    interpreter, _, platform = listed.rpartition("-")
    if interpreter not in ("py3-none", *(tag.rpartition("-")[0] for tag in name.tags)):
        return False
    own = PlatformTag.parse(platform)
    return platform == "any" or any(
        own
        and own.architecture == tag.architecture
        and (not own.libc or (own.libc == tag.libc and own <= tag))
        for tag in linux_tags(name)
    )


def _expanded(line: str) -> list[str]:
    parts = [part.split(".") for part in line.split("-")]
    return ["-".join(tag) for tag in itertools.product(*parts)] if len(parts) == 3 else [line]


def _specifiers(text: str) -> SpecifierSet | None:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        return None


def _is_same_version(one: str, other: str) -> bool:
    try:
        return Version(one) == Version(other)
    except InvalidVersion:
        return one == other
